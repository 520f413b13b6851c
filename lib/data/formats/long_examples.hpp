#pragma once

#include <optional>
#include <string>

#include "data/cache/token_record.hpp"
#include "data/formats/row_formats.hpp"

namespace peftrun {

struct LengthLimit {
  int64_t max_length = 0;
  TooLong too_long{};    // Never kAuto, nor kSplit for a pair or a labelled answer that is too long.
  bool is_auto = false;  // The user did not choose it.
  std::optional<int32_t> bos;
  bool is_prompt = false;  // It has no labels, and is never cut.
  bool unpairs = false;    // A pair that is kept becomes two examples.
};

// The serialized records of a row: one for each sequence that is packed in it, and for each piece that these
// are split into. `origin` gives the row's place and its report of the fields.
std::string make_records(EncodedExample encoded, const LengthLimit& limit, const TokenRecord& origin);

}  // namespace peftrun
