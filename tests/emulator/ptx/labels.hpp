#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "emulator/ptx/module.hpp"
#include "emulator/ptx/program.hpp"

namespace emulator::ptx {

// The labels of one block `{ ... }`, and the branches that wait for it to end. Inline assembly repeats a
// label in many blocks, so a branch goes to the innermost one of that name.
class Labels {
 public:
  void define(std::string_view label, uint32_t statement) { statements_[label] = statement; }
  void add_branch(uint32_t statement, std::string_view label) { branches_.push_back({statement, label}); }

  // Sets the targets that this block knows, and leaves the rest to the block around it, if there is one.
  void resolve(Program& program, Labels* outer) const {
    for (const auto& [statement, label] : branches_) {
      if (const auto found = statements_.find(label); found != statements_.end()) {
        program.statements[statement].target = found->second;
      } else if (outer != nullptr) {
        outer->add_branch(statement, label);
      } else {
        throw Fault(std::string("the PTX has no label '").append(label) + "'");
      }
    }
  }

 private:
  struct Branch {
    uint32_t statement;
    std::string_view label;
  };

  std::unordered_map<std::string_view, uint32_t> statements_;
  std::vector<Branch> branches_;
};

}  // namespace emulator::ptx
