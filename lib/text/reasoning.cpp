#include "text/reasoning.hpp"

#include <algorithm>

#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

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

std::vector<Span> find_blocks(std::string_view answer, const Tags& tags) {
  std::vector<Span> blocks;
  size_t close = answer.find(tags.close);
  size_t open = answer.find(tags.open);
  if (close == kNowhere && open == skip_white_space(answer, 0)) return {{0, answer.size()}};
  if (open > close) open = 0;
  while (close != kNowhere) {
    const size_t end = skip_white_space(answer, close + tags.close.size());
    const bool is_first = blocks.empty() && open == skip_white_space(answer, 0);
    blocks.push_back({is_first ? 0 : open, end});
    open = answer.find(tags.open, end);
    close = answer.find(tags.close, open);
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
