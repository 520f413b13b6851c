#include "emulator/ptx/lexer.hpp"

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "emulator/ptx/module.hpp"

namespace emulator::ptx {
namespace {

constexpr auto kWordCharacters = [] {
  std::array<bool, 256> table{};
  for (int c = 0; c < 128; ++c) {
    table[c] = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
               c == '$' || c == '%' || c == '.';
  }
  return table;
}();

const char* end_of_word(const char* cursor) {
  for (;; cursor += 2) {
    while (kWordCharacters[static_cast<unsigned char>(*cursor)]) ++cursor;
    if (cursor[0] != ':' || cursor[1] != ':') return cursor;
  }
}

[[noreturn]] void ends_early() { throw Fault("the PTX ends in the middle of a definition"); }

}  // namespace

const char* Lexer::skip_blanks() {
  for (;;) {
    while (*cursor_ > '\0' && *cursor_ <= ' ') ++cursor_;
    if (cursor_[0] != '/') return cursor_;
    if (cursor_[1] == '/') {
      cursor_ += std::strcspn(cursor_, "\n");
    } else if (cursor_[1] == '*') {
      const char* end = std::strstr(cursor_ + 2, "*/");
      if (end == nullptr) ends_early();
      cursor_ = end + 2;
    } else {
      return cursor_;
    }
  }
}

std::string_view Lexer::next() {
  const char* start = skip_blanks();
  if (*start == '\0') ends_early();
  cursor_ = end_of_word(start);
  if (cursor_ == start) ++cursor_;
  if (*start == '"') skip_past_any("\"");
  return {start, cursor_};
}

bool Lexer::accept(char mark) {
  if (*skip_blanks() != mark) return false;
  ++cursor_;
  return true;
}

void Lexer::expect(char mark) {
  if (accept(mark)) return;
  throw Fault(std::string("the PTX has '").append(peek()) + "' where '" + mark + "' should be");
}

int64_t Lexer::integer() {
  const bool negative = accept('-');
  return static_cast<int64_t>(literal_bits(next(), negative, false));
}

char Lexer::skip_past_any(const char* marks) {
  const char* found = std::strpbrk(cursor_, marks);
  if (found == nullptr) ends_early();
  cursor_ = found + 1;
  return *found;
}

void Lexer::skip_past_closing_brace() {
  for (int depth = 1; depth > 0;) {
    const char mark = skip_past_any("{}/");
    if (mark != '/') {
      depth += mark == '{' ? 1 : -1;
    } else if (*cursor_ == '/' || *cursor_ == '*') {  // A comment may hold braces.
      --cursor_;
      skip_blanks();
    }
  }
}

uint64_t literal_bits(std::string_view token, bool negative, bool as_float32) {
  if (!is_digit(token[0]))
    throw Fault(std::string("the PTX has '").append(token) + "' where a number should be");
  const char prefix = token.size() > 2 && token[0] == '0' ? token[1] : '\0';
  const auto digits = [&](size_t skipped, int base) { return std::strtoull(&token[skipped], nullptr, base); };
  if (prefix == 'f' || prefix == 'F') return digits(2, 16) ^ (negative ? 0x80000000 : 0);
  const bool is_double = prefix == 'd' || prefix == 'D';
  if (is_double || token.find('.') != std::string_view::npos) {
    const double size =
        is_double ? std::bit_cast<double>(digits(2, 16)) : std::strtod(std::string(token).c_str(), nullptr);
    const double value = negative ? -size : size;
    return as_float32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : std::bit_cast<uint64_t>(value);
  }
  const uint64_t size = prefix == 'b' || prefix == 'B' ? digits(2, 2) : digits(0, 0);
  return negative ? 0 - size : size;
}

}  // namespace emulator::ptx
