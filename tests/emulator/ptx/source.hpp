#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "emulator/ptx/lexer.hpp"

namespace emulator::ptx {

// A module's text, and where its definitions are. The text can have tens of megabytes, of which a job uses a
// few kernels: it is indexed only as far as the names that are asked for, and bodies are skipped unread.
class Source {
 public:
  explicit Source(std::string text) : text_(std::move(text)), unindexed_(text_.c_str()) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  // Placed for read_signature.
  std::optional<Lexer> function(std::string_view name) { return find(functions_, name); }
  // Placed for read_declaration.
  std::optional<Lexer> variable(std::string_view name) { return find(variables_, name); }

 private:
  using Index = std::unordered_map<std::string_view, Lexer>;

  std::optional<Lexer> find(const Index& index, std::string_view name);
  void index_next();

  std::string text_;
  Lexer unindexed_;
  Index functions_;
  Index variables_;
};

}  // namespace emulator::ptx
