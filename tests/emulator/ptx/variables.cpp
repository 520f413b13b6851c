#include "emulator/ptx/variables.hpp"

#include "emulator/ptx/address.hpp"

namespace emulator::ptx {
namespace {

uint64_t start_of_slot(uint64_t slot) { return start_of(Window::kVariables) + (slot << kVariableSlotShift); }

std::vector<std::byte> initial_bytes(const Declaration& declaration, Lexer lexer) {
  std::vector<std::byte> bytes;
  if (lexer.accept('=')) {
    while (!lexer.accept(';')) {
      if (lexer.accept(',') || lexer.accept('{') || lexer.accept('}')) continue;
      const bool negative = lexer.accept('-');
      const uint64_t value = literal_bits(lexer.next(), negative, declaration.element == kFloat32);
      for (uint32_t shift = 0; shift < declaration.element.bits; shift += 8) {
        bytes.push_back(static_cast<std::byte>(value >> shift));
      }
    }
  }
  if (declaration.bytes != 0) bytes.resize(declaration.bytes);  // What is not given is zero.
  return bytes;
}

}  // namespace

uint64_t Variables::address_of(const Declaration& declaration, Lexer initializer) {
  if (const auto found = addresses_.find(declaration.name); found != addresses_.end()) return found->second;
  slots_.push_back(initial_bytes(declaration, initializer));
  return addresses_[declaration.name] = start_of_slot(slots_.size() - 1);
}

Extent Variables::find(uint64_t address) {
  const uint64_t slot = (address - start_of(Window::kVariables)) >> kVariableSlotShift;
  if (slot >= slots_.size()) return {};
  return {start_of_slot(slot), start_of_slot(slot) + slots_[slot].size(), slots_[slot].data()};
}

}  // namespace emulator::ptx
