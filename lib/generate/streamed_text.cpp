#include "generate/streamed_text.hpp"

#include <utility>

#include "text/unicode.hpp"

namespace peftrun {

StreamedText::StreamedText(const Tokenizer& tokenizer, std::span<const int32_t> context,
                           std::set<int32_t> shown)
    : tokenizer_(&tokenizer),
      ids_(context.begin(), context.end()),
      context_size_(std::ssize(context)),
      shown_(std::move(shown)) {}

// A chat's answer is a text of its own, so a space that its first token carries is not part of it.
StreamedText StreamedText::of_answer(const Tokenizer& tokenizer, const Prompt& prompt,
                                     const std::set<int32_t>& markers) {
  return prompt.is_chat ? StreamedText(tokenizer, {}, markers) : StreamedText(tokenizer, prompt.ids);
}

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
    std::vector<int32_t> kept(ids.begin(), ids.end());
    std::erase_if(kept, [&](int32_t id) { return tokenizer_->is_special(id) && !shown_.contains(id); });
    return tokenizer_->decode(kept, /*skip_special_tokens=*/false);
  };
  const std::string context = decode(std::span(ids_).first(context_size_));
  const std::string whole = decode(ids_);
  // One stray byte token spoils the whole run of them, the context's too, which is out already.
  return whole.starts_with(context) ? whole.substr(context.size())
                                    : decode(std::span(ids_).subspan(context_size_));
}

}  // namespace peftrun
