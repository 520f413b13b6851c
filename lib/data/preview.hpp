#pragma once

#include <cstdint>
#include <string>

#include "data/load.hpp"

// What `peftrun preview` prints: the first `count` training examples, and figures of all.
namespace peftrun {

// Trained tokens stand between ⟦ and ⟧. Without a tokenizer, which may be null, it shows ids.
std::string preview_text(const Datasets& data, const Tokenizer* tokenizer, int64_t count, bool in_color);
std::string preview_json(const Datasets& data, const Tokenizer* tokenizer, int64_t count);

}  // namespace peftrun
