#include "emulator/ptx/symbols.hpp"

#include <algorithm>

#include "emulator/ptx/address.hpp"

namespace emulator::ptx {
namespace {

// In the order of FixedRow.
constexpr std::string_view kSpecialRegisters[] = {
    "%tid.x",  "%tid.y",       "%tid.z",       "%ctaid.x",     "%ctaid.y",     "%ctaid.z",
    "%ntid.x", "%ntid.y",      "%ntid.z",      "%nctaid.x",    "%nctaid.y",    "%nctaid.z",
    "%laneid", "%lanemask_eq", "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge"};

}  // namespace

void Symbols::forget_since(Mark mark) {
  names_.resize(mark.names);
  local_bytes_ = mark.local_bytes;
}

void Symbols::declare_registers(std::string_view name, uint32_t count, Type type) {
  const Content content = type.kind == Kind::kPredicate ? Content::kPredicate : Content::kData;
  names_.push_back({name, count, {program_.rows, content, type.bits == 64}});
  program_.rows += std::max(count, 1U);
}

void Symbols::declare_variable(const Declaration& declaration) {
  if (declaration.space == ".shared") {
    bind(declaration.name, place_in_shared(declaration));
    return;
  }
  bind(declaration.name, {start_of(Window::kLocal) + declaration.place_after(local_bytes_)});
  program_.local_bytes = std::max(program_.local_bytes, local_bytes_);
}

Symbol Symbols::place_in_shared(const Declaration& declaration) {
  if (declaration.bytes == 0) return {kDynamicSharedSlot << kSharedSlotShift};
  std::vector<uint32_t>& sizes = program_.static_shared_bytes;
  const auto [entry, is_new] =
      shared_slots_.try_emplace(declaration.name.data(), kDynamicSharedSlot + 1 + sizes.size());
  if (is_new) sizes.push_back(declaration.bytes);
  return {entry->second << kSharedSlotShift};
}

std::optional<Symbol> Symbols::find(std::string_view name) {
  std::string_view stem = name;
  uint64_t number = 0;
  for (uint64_t scale = 1; !stem.empty() && is_digit(stem.back()); scale *= 10) {
    number += scale * (stem.back() - '0');
    stem.remove_suffix(1);
  }
  const bool is_numbered = stem.size() < name.size();
  for (size_t index = names_.size(); index-- > 0;) {
    const Name& entry = names_[index];
    if (entry.count == 0 && entry.text == name) return entry.symbol;
    if (is_numbered && number < entry.count && entry.text == stem) {
      Symbol symbol = entry.symbol;
      symbol.value += number;
      return symbol;
    }
  }
  return find_in_module(name);
}

std::optional<Symbol> Symbols::find_in_module(std::string_view name) {
  if (name == "_") return Symbol{kSink, Content::kData, true};
  if (name == "WARP_SZ") return Symbol{32};
  for (uint32_t row = 0; row < std::size(kSpecialRegisters); ++row) {
    if (name == kSpecialRegisters[row]) return Symbol{row, Content::kData, false};
  }
  std::optional<Lexer> lexer = source_.variable(name);
  if (!lexer) return std::nullopt;
  const Declaration declaration = read_declaration(*lexer);
  if (declaration.space == ".shared") return place_in_shared(declaration);
  return Symbol{variables_.address_of(declaration, *lexer)};
}

Operand Symbols::operand_for(Symbol symbol) {
  if (symbol.is_register()) {
    return {.row = static_cast<uint32_t>(symbol.value), .wide = symbol.wide, .content = symbol.content};
  }
  const auto [entry, is_new] = constants_.try_emplace(symbol.value, program_.rows);
  if (is_new) program_.constants.push_back({program_.rows++, symbol.value});
  return {.row = entry->second, .wide = true, .content = Content::kConstant};
}

}  // namespace emulator::ptx
