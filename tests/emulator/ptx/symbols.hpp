#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "emulator/ptx/program.hpp"
#include "emulator/ptx/source.hpp"
#include "emulator/ptx/variables.hpp"

namespace emulator::ptx {

// What a name stands for: a register, or a constant such as a variable's address.
struct Symbol {
  uint64_t value = 0;  // The register's number, or the constant
  Content content = Content::kConstant;
  bool wide = true;

  bool is_register() const { return content != Content::kConstant; }
};

// The names that a kernel's statements can use. Declaring one makes room for it in the program.
class Symbols {
 public:
  // What a block's closing brace goes back to.
  struct Mark {
    size_t names = 0;
    uint32_t local_bytes = 0;
  };

  Symbols(Source& source, Variables& variables, Program& program)
      : source_(source), variables_(variables), program_(program) {}

  Mark mark() const { return {names_.size(), local_bytes_}; }
  void forget_since(Mark mark);

  void bind(std::string_view name, Symbol symbol) { names_.push_back({name, 0, symbol}); }
  // A `count` above 0 declares `name0` to `name<count - 1>`.
  void declare_registers(std::string_view name, uint32_t count, Type type);
  // In shared or local memory. The parameters of a call are local too.
  void declare_variable(const Declaration& declaration);
  Symbol new_predicate() { return {program_.rows++, Content::kPredicate, false}; }

  std::optional<Symbol> find(std::string_view name);
  Operand operand_for(Symbol symbol);

 private:
  struct Name {
    std::string_view text;
    uint32_t count = 0;
    Symbol symbol;
  };

  std::optional<Symbol> find_in_module(std::string_view name);
  Symbol place_in_shared(const Declaration& declaration);

  Source& source_;
  Variables& variables_;
  Program& program_;
  std::vector<Name> names_;  // Innermost last. They are few, as one entry covers a range of registers.
  std::unordered_map<const char*, uint32_t> shared_slots_;  // By the declaration's place in the text
  std::unordered_map<uint64_t, uint32_t> constants_;
  uint32_t local_bytes_ = 0;
};

}  // namespace emulator::ptx
