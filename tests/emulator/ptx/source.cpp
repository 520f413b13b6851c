#include "emulator/ptx/source.hpp"

namespace emulator::ptx {

std::optional<Lexer> Source::find(const Index& index, std::string_view name) {
  for (;;) {
    if (const auto found = index.find(name); found != index.end()) return found->second;
    const size_t known = index.size();
    while (index.size() == known) {
      if (unindexed_.at_end()) return std::nullopt;
      index_next();
    }
  }
}

void Source::index_next() {
  Lexer& lexer = unindexed_;
  const Lexer start = lexer;
  const std::string_view word = lexer.next();
  if (word == ".entry" || word == ".func") {
    const Lexer header = lexer;
    if (lexer.accept('(')) lexer.skip_past_any(")");
    const std::string_view name = lexer.next();
    if (lexer.skip_past_any("{;") == ';') return;  // A prototype
    lexer.skip_past_closing_brace();
    functions_.emplace(name, header);
  } else if (word == ".global" || word == ".const" || word == ".shared") {
    std::string_view name = lexer.next();
    while (name[0] == '.' || is_digit(name[0])) name = lexer.next();
    lexer.skip_past_any(";");
    variables_.emplace(name, start);
  }
}

}  // namespace emulator::ptx
