#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"
#include "text/tokenizer/definition.hpp"

struct pcre2_real_code_8;  // NOLINT(readability-identifier-naming): PCRE2's name.

namespace peftrun::text {

// A regular expression in the dialect of tokenizer.json, which is Oniguruma's, run by PCRE2.
class Regex {
 public:
  // Errors name the place of `source`.
  Regex(std::string_view expression, const JsonFields& source);

  // The matches in valid UTF-8, in order. Some may be empty. Throws InputError unless that takes linear time.
  std::vector<Span> find_all(std::string_view text) const;

 private:
  std::shared_ptr<const pcre2_real_code_8> code_;
  std::string place_;
};

}  // namespace peftrun::text
