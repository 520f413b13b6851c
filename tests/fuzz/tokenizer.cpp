// tokenizer.json, tokenizer_config.json and a text, with a zero byte between each two.
#include "text/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "target.hpp"
#include "text/unicode.hpp"

void peftrun::fuzz(std::string_view input) {
  fs::path folder;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json"}) {
    const std::string_view content = input.substr(0, input.find('\0'));
    folder = as_file(name, content).parent_path();
    input.remove_prefix(std::min(content.size() + 1, input.size()));
  }
  const Tokenizer tokenizer = Tokenizer::load(folder);
  const std::string sample = text::repair_utf8(input);
  const Encoding encoding = tokenizer.encode(sample, /*add_special_tokens=*/true);
  ensure(encoding.offsets.size() == encoding.ids.size(), "each token has its offsets");
  for (const int32_t id : encoding.ids) ensure(id >= 0 && id < tokenizer.size(), "ids are in the vocabulary");
  for (const Span span : encoding.offsets)
    ensure(span.begin <= span.end && span.end <= sample.size(), "offsets lie in the text");
  ensure(!find_invalid_utf8(tokenizer.decode(encoding.ids, false)), "decoded text is UTF-8");
}
