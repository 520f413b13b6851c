#include "emulator/ptx/mnemonic.hpp"

#include <algorithm>

namespace emulator::ptx {
namespace {

constexpr std::string_view kMemoryHints[] = {
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "gl", "gpu", "sys",
    "nc",   "ca",       "cg",      "cs",      "lu",      "cv",      "wb", "wt",  "L1", "L2"};

bool is_memory_hint(std::string_view modifier) {
  return modifier.starts_with("L1::") || modifier.starts_with("L2::") ||
         std::ranges::find(kMemoryHints, modifier) != std::end(kMemoryHints);
}

}  // namespace

Mnemonic::Mnemonic(std::string_view text) : opcode_(text.substr(0, text.find('.'))) {
  text.remove_prefix(opcode_.size());
  while (!text.empty()) {
    text.remove_prefix(1);
    const bool is_last_place = modifier_count_ + 1 == modifiers_.size();
    const std::string_view part = is_last_place ? text : text.substr(0, text.find('.'));
    text.remove_prefix(part.size());
    if (const Type type = parse_type(part); type && type_count_ < types_.size()) {
      types_[type_count_++] = type;
    } else {
      modifiers_[modifier_count_++] = part;
    }
  }
}

bool Mnemonic::take(std::string_view modifier) {
  for (size_t i = 0; i < modifier_count_; ++i) {
    if (modifiers_[i] != modifier) continue;
    modifiers_[i] = modifiers_[--modifier_count_];
    return true;
  }
  return false;
}

std::optional<uint32_t> Mnemonic::take_one_of(std::initializer_list<std::string_view> choices) {
  uint32_t position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) return position;
    ++position;
  }
  return std::nullopt;
}

void Mnemonic::drop_memory_hints() {
  for (size_t i = modifier_count_; i-- > 0;) {
    if (is_memory_hint(modifiers_[i])) modifiers_[i] = modifiers_[--modifier_count_];
  }
}

}  // namespace emulator::ptx
