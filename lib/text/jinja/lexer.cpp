#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

using Kind = Token::Kind;

std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    on_line(line_, [&] {
      while (at_ < source_.size()) read_text_and_tag();
    });
    add(Kind::kEnd, 0);
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char peek(size_t ahead = 0) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0'; }
  bool is_digit_at(size_t ahead) const { return peek(ahead) >= '0' && peek(ahead) <= '9'; }

  void skip(size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest().substr(0, size), '\n'));
    at_ += size;
  }
  size_t spaces_at(size_t position) const { return stripped(source_.substr(position), Side::kLeft).begin; }

  void add(Kind kind, size_t size, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(rest().substr(0, size)), std::move(value)});
    skip(size);
  }

  // The text up to the tag at `end`, less the white space that the tag takes.
  void read_text(size_t end) {
    std::string_view kept = source_.substr(at_, end - at_);
    const std::string_view tag = source_.substr(end, 3);
    const size_t line_start = kept.rfind('\n') + 1;
    const size_t visible = stripped(kept, Side::kRight).end;
    const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
    if (tag.size() == 3 && tag[2] == '-') {
      kept = kept.substr(0, visible);
    } else if (!tag.empty() && tag[1] != '{' && !tag.ends_with('+') && starts_line && visible <= line_start) {
      kept = kept.substr(0, line_start);
    }
    if (!kept.empty()) tokens_.push_back({Kind::kText, line_, "text", std::string(kept)});
    skip(end - at_);
  }

  // The size of the tag's end at `position`, with the white space that it takes; 0 if there is none.
  size_t end_size(size_t position, std::string_view end) const {
    const std::string_view here = source_.substr(position);
    if (here.starts_with(end)) return end != "}}" && here.substr(2).starts_with('\n') ? 3 : 2;
    if (here.empty() || !here.substr(1).starts_with(end)) return 0;
    if (here[0] == '-') return 3 + spaces_at(position + 3);
    return here[0] == '+' && end != "}}" ? 3 : 0;
  }

  size_t start_size(size_t position) const {
    const std::string_view sign = source_.substr(position + 2, 1);
    return sign == "-" || sign == "+" ? 3 : 2;
  }

  // The size of the block tag at `position` if it holds only `word`, else 0.
  size_t bare_tag_size(size_t position, std::string_view word) const {
    size_t end = position + start_size(position);
    end += spaces_at(end);
    if (!source_.substr(end).starts_with(word)) return 0;
    end += word.size() + spaces_at(end + word.size());
    return end_size(end, "%}") == 0 ? 0 : end + end_size(end, "%}") - position;
  }

  void read_text_and_tag() {
    read_text(std::min(find_tag(at_), source_.size()));
    if (rest().empty()) return;
    if (peek(1) == '#') return skip_comment();
    if (peek(1) == '%' && bare_tag_size(at_, "raw") > 0) return read_raw();
    const std::string_view end = peek(1) == '{' ? "}}" : "%}";
    const int first_line = line_;
    add(peek(1) == '{' ? Kind::kOutputStart : Kind::kBlockStart, start_size(at_));
    for (skip(spaces_at(at_)); open_braces_ > 0 || end_size(at_, end) == 0; skip(spaces_at(at_))) {
      if (rest().empty()) throw Fault("the tag that opens on line {} has no {}", first_line, end);
      read_token();
    }
    tokens_.push_back({Kind::kTagEnd, line_, std::string(end)});
    skip(end_size(at_, end));
  }

  size_t find_tag(size_t from) const {
    for (size_t at = source_.find('{', from); at != std::string_view::npos; at = source_.find('{', at + 1)) {
      if (source_.substr(at + 1, 1).find_first_of("{%#") == 0) return at;
    }
    return std::string_view::npos;
  }

  void skip_comment() {
    const size_t body = at_ + start_size(at_);
    size_t end = source_.find("#}", body);
    if (end == std::string_view::npos) throw Fault("the comment has no end");
    if (end > body && end_size(end - 1, "#}") > 0) --end;
    skip(end + end_size(end, "#}") - at_);
  }

  void read_raw() {
    const std::string_view tag = rest().substr(0, bare_tag_size(at_, "raw"));
    const bool keeps_line_end = tag.ends_with("%}\n") && !tag.ends_with("-%}\n");
    skip(tag.size() - (keeps_line_end ? 1 : 0));
    size_t end = source_.find("{%", at_);
    while (end != std::string_view::npos && bare_tag_size(end, "endraw") == 0)
      end = source_.find("{%", end + 2);
    if (end == std::string_view::npos) throw Fault("'raw' has no 'endraw'");
    read_text(end);
    skip(bare_tag_size(at_, "endraw"));
  }

  void read_token() {
    const auto in_name = [&](size_t i) {
      return std::isalnum(static_cast<unsigned char>(peek(i))) != 0 || peek(i) == '_';
    };
    if (is_digit_at(0)) return read_number();
    if (peek() == '"' || peek() == '\'') return read_string();
    if (in_name(0)) {
      size_t size = 1;
      while (in_name(size)) ++size;
      return add(Kind::kName, size);
    }
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest().starts_with(symbol)) return add(Kind::kSymbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == std::string_view::npos)
      throw Fault("'{}' cannot stand in a tag", rest().substr(0, text::character_at(source_, at_).size));
    if (peek() == '{') ++open_braces_;
    if (peek() == '}' && open_braces_ > 0) --open_braces_;
    add(Kind::kSymbol, 1);
  }

  void read_number() {
    size_t size = 0;
    const auto take_digits = [&] {
      while (is_digit_at(size) || (peek(size) == '_' && is_digit_at(size + 1))) ++size;
    };
    take_digits();
    const size_t whole = size;
    if (source_[at_ - 1] != '.') {  // `rows.0.1` is two indices.
      if (peek(size) == '.' && is_digit_at(size + 1)) {
        ++size;
        take_digits();
      }
      const size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit_at(exponent)) {
        size = exponent;
        take_digits();
      }
    }
    std::string digits(rest().substr(0, size));
    std::erase(digits, '_');
    const auto parsed = [&](auto number) -> Value {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
        throw Fault("the number {} is out of range", digits);
      return number;
    };
    add(Kind::kLiteral, size, size == whole ? parsed(int64_t{}) : parsed(0.0));
  }

  void read_string() {
    std::string content;
    size_t size = 1;
    while (peek(size) != peek()) {
      if (at_ + size >= source_.size()) throw Fault("the string has no closing quote");
      if (peek(size) == '\\') {
        size += 1 + read_escape(rest().substr(size + 1), content);
      } else {
        content += peek(size++);
      }
    }
    add(Kind::kLiteral, size + 1, std::move(content));
  }

  // Appends what the `escape` after a backslash stands for, and gives the size that it used.
  static size_t read_escape(std::string_view escape, std::string& content) {
    constexpr std::string_view kLetters = "ntr\\'\"abfv";
    constexpr std::string_view kMeanings = "\n\t\r\\'\"\a\b\f\v";
    if (escape.empty()) return 0;
    if (escape[0] == '\n') return 1;
    if (const size_t known = kLetters.find(escape[0]); known != std::string_view::npos) {
      content += kMeanings[known];
      return 1;
    }
    if (escape[0] == 'N') throw Fault("\\N is not supported; write the character itself");
    const bool is_octal = escape[0] >= '0' && escape[0] <= '7';
    const size_t width = escape[0] == 'x' ? 2 : (escape[0] == 'u' ? 4 : (escape[0] == 'U' ? 8 : 0));
    if (!is_octal && width == 0) {
      content += '\\';
      return 0;
    }
    const std::string_view digits = is_octal ? escape.substr(0, 3) : escape.substr(1, width);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    const auto used = static_cast<size_t>(end - digits.data());
    if (used < width || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      throw Fault("the escape \\{} names no character", escape.substr(0, 1 + used));
    content += text::to_utf8(code);
    return is_octal ? used : 1 + used;
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  int open_braces_ = 0;  // Inside a dict, }} ends no tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> read_tokens(std::string_view source) { return Lexer(with_plain_line_ends(source)).run(); }

}  // namespace peftrun::jinja
