#include "text/chat/reasoning.hpp"

#include <algorithm>

#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

struct Tags {
  std::string_view open;
  std::string_view close;
};

constexpr Tags kTags[]{
    {"<think>", "</think>"},
    {"<thinking>", "</thinking>"},
    {"<thought>", "</thought>"},
    {"<reasoning>", "</reasoning>"},
    {"<seed:think>", "</seed:think>"},
    {"[THINK]", "[/THINK]"},
    {"◁think▷", "◁/think▷"},
    {"<|begin_of_thought|>", "<|end_of_thought|>"},
    {"<|START_THINKING|>", "<|END_THINKING|>"},
    {"<|channel>thought", "<channel|>"},
};

// Whether the tag at `at` is spoken of: in quotes, or as a word within a sentence.
bool is_mention(std::string_view answer, size_t at, std::string_view tag) {
  const std::string_view after = answer.substr(at + tag.size());
  if (at == 0 || after.empty()) return false;
  const auto is_among = [](char letter, std::string_view letters) {
    return letters.find(letter) != std::string_view::npos;
  };
  const auto is_lower_case = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  if (is_among(answer[at - 1], "`'\"")) return after.front() == answer[at - 1];
  return at > 1 && answer[at - 1] == ' ' && is_lower_case(answer[at - 2]) &&
         (is_among(after.front(), ",.;:)") ||
          (after.size() > 1 && after[0] == ' ' && is_lower_case(after[1])));
}

size_t find_tag(std::string_view answer, std::string_view tag, size_t from) {
  size_t at = answer.find(tag, from);
  while (at != std::string_view::npos && is_mention(answer, at, tag)) at = answer.find(tag, at + 1);
  return at;
}

// An open block must end somewhere, so what looks like a mention serves if nothing else does.
size_t find_end(std::string_view answer, const Tags& tags, size_t open) {
  const size_t next =
      open == std::string_view::npos ? std::string_view::npos : find_tag(answer, tags.open, open + 1);
  const size_t close = find_tag(answer.substr(0, next), tags.close, open);
  return close != std::string_view::npos ? close : answer.find(tags.close, open);
}

std::vector<Span> find_blocks(std::string_view answer, const Tags& tags) {
  std::vector<Span> blocks;
  size_t open = find_tag(answer, tags.open, 0);
  size_t close = find_tag(answer, tags.close, 0);
  if (open > close) {
    open = 0;
  } else {
    close = find_end(answer, tags, open);
  }
  if (close == std::string_view::npos && open == skip_white_space(answer, 0)) return {{0, answer.size()}};
  while (close != std::string_view::npos) {
    const size_t end = skip_white_space(answer, close + tags.close.size());
    const bool is_first = blocks.empty() && open == skip_white_space(answer, 0);
    blocks.push_back({is_first ? 0 : open, end});
    open = find_tag(answer, tags.open, end);
    close = find_end(answer, tags, open);
  }
  return blocks;
}

}  // namespace

bool is_reasoning_key(std::string_view key) { return std::ranges::count(kReasoningKeys, key) > 0; }

size_t leading_reasoning_tag(std::string_view text) {
  for (const auto& [open, close] : kTags) {
    if (text.starts_with(open)) return open.size();
    if (text.starts_with(close)) return close.size();
  }
  return 0;
}

bool is_empty_reasoning(std::string_view text) {
  return std::ranges::any_of(kTags, [&](const Tags& tags) {
    if (!text.starts_with(tags.open)) return false;
    const std::string_view rest = text.substr(skip_white_space(text, tags.open.size()));
    return rest.starts_with(tags.close) && skip_white_space(rest, tags.close.size()) == rest.size();
  });
}

std::vector<Span> find_reasoning(std::string_view answer) {
  for (const Tags& tags : kTags) {
    if (std::vector<Span> blocks = find_blocks(answer, tags); !blocks.empty()) return blocks;
  }
  return {};
}

std::string without_reasoning(std::string_view answer) {
  std::string rest;
  size_t from = 0;
  for (const Span block : find_reasoning(answer)) {
    rest += answer.substr(from, block.begin - from);
    from = block.end;
  }
  return rest += answer.substr(from);
}

}  // namespace peftrun::text
