#include "generate/streamed_text.hpp"

#include "text/unicode.hpp"

namespace peftrun {

StreamedText::StreamedText(const Tokenizer& tokenizer, std::span<const int32_t> context)
    : tokenizer_(&tokenizer), ids_(context.begin(), context.end()), context_size_(std::ssize(context)) {}

std::string StreamedText::add(int32_t id) {
  ids_.push_back(id);
  std::string text = rest();
  if (text.empty() || text.ends_with(text::kReplacementCharacter)) return "";
  ids_.erase(ids_.begin(), ids_.begin() + context_size_);
  context_size_ = std::ssize(ids_);
  return text;
}

std::string StreamedText::rest() const {
  const auto decode = [&](std::span<const int32_t> ids) {
    return tokenizer_->decode(ids, /*skip_special_tokens=*/true);
  };
  const std::string context = decode(std::span(ids_).first(context_size_));
  const std::string whole = decode(ids_);
  // One stray byte token spoils the whole run of them, the context's too, which is out already.
  return whole.starts_with(context) ? whole.substr(context.size())
                                    : decode(std::span(ids_).subspan(context_size_));
}

}  // namespace peftrun
