#include "emulator/ptx/program.hpp"

#include <array>
#include <span>

// PTX writes nearly every value to a new register: an attention kernel has 20,000, or 2.5 MB a warp. Most
// live between two labels. Letting those share rows keeps a warp within the CPU's caches.
namespace emulator::ptx {
namespace {

constexpr uint32_t kUnset = UINT32_MAX;

struct Lifetime {
  uint32_t first = kUnset;  // Statements that name the register
  uint32_t last = kUnset;
  uint32_t row = kUnset;
  bool temporary = true;  // Written at `first`, with no label between there and `last`
};

std::span<Operand> with_guard(Program& program, const Statement& statement) {
  const size_t guards = statement.guarded ? 1 : 0;
  return std::span(program.operands)
      .subspan(statement.first_operand - guards, statement.operand_count + guards);
}

std::vector<Lifetime> find_lifetimes(Program& program) {
  std::vector<uint8_t> is_target(program.statements.size());
  for (const Statement& statement : program.statements) is_target[statement.target] = 1;

  std::vector<Lifetime> lifetimes(program.rows);
  for (uint32_t row = 0; row < kFixedRows; ++row) lifetimes[row] = {.row = row, .temporary = false};
  for (const Constant& constant : program.constants) lifetimes[constant.row].temporary = false;

  uint32_t last_label = 0;
  for (uint32_t index = 0; index < program.statements.size(); ++index) {
    const Statement& statement = program.statements[index];
    if (is_target[index] != 0) last_label = index;
    for (const Operand& operand : with_guard(program, statement)) {
      Lifetime& lifetime = lifetimes[operand.row];
      if (lifetime.first == kUnset) lifetime.first = index;
      lifetime.last = index;
      const bool needs_older_value = lifetime.first == index && (statement.guarded || operand.group != 0);
      if (needs_older_value || lifetime.first < last_label) lifetime.temporary = false;
    }
  }
  return lifetimes;
}

}  // namespace

void assign_rows(Program& program) {
  std::vector<Lifetime> lifetimes = find_lifetimes(program);
  std::array<std::vector<uint32_t>, 2> free_rows;  // Narrow and wide
  program.rows = kFixedRows;
  for (uint32_t index = 0; index < program.statements.size(); ++index) {
    const std::span<Operand> operands = with_guard(program, program.statements[index]);
    for (const Operand& operand : operands) {
      Lifetime& lifetime = lifetimes[operand.row];
      if (lifetime.row != kUnset) continue;
      std::vector<uint32_t>& free = free_rows[operand.wide];
      if (lifetime.temporary && !free.empty()) {
        lifetime.row = free.back();
        free.pop_back();
      } else {
        lifetime.row = program.rows;
        program.rows += operand.wide ? 2 : 1;
      }
    }
    for (Operand& operand : operands) {
      Lifetime& lifetime = lifetimes[operand.row];
      operand.row = lifetime.row;
      if (lifetime.temporary && lifetime.last == index) {
        free_rows[operand.wide].push_back(lifetime.row);
        lifetime.last = kUnset;  // The statement may name it twice.
      }
    }
  }
  for (Constant& constant : program.constants) constant.row = lifetimes[constant.row].row;
}

}  // namespace emulator::ptx
