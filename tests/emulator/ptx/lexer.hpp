#pragma once

#include <cstdint>
#include <string_view>

namespace emulator::ptx {

// Cuts NUL-terminated PTX into words (`ld.global.L2::128B.u32`, `%r1`, `0f3F800000`), quoted strings and
// single marks. A copy is a bookmark.
class Lexer {
 public:
  explicit Lexer(const char* text) : cursor_(text) {}

  bool at_end() { return *skip_blanks() == '\0'; }
  std::string_view next();
  std::string_view peek() const { return Lexer(*this).next(); }
  // Consumes `mark` if it comes next.
  bool accept(char mark);
  void expect(char mark);
  // With its sign.
  int64_t integer();

  // These move past the mark without cutting tokens, which is many times faster.
  char skip_past_any(const char* marks);
  void skip_past_closing_brace();

 private:
  const char* skip_blanks();

  const char* cursor_;
};

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

// The bits of an unsigned literal. A real one is narrowed to float32 if `as_float32`.
uint64_t literal_bits(std::string_view token, bool negative, bool as_float32);

}  // namespace emulator::ptx
