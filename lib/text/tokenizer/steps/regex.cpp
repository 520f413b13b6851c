#include "text/tokenizer/steps/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>
#include <utility>

#include "core/error.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

// Null, with the reason in `error`, if the expression is invalid.
Owned<pcre2_code> compile(std::string_view expression, int& error) {
  const Owned<pcre2_compile_context> context(pcre2_compile_context_create(nullptr),
                                             pcre2_compile_context_free);
  if (!context) throw std::bad_alloc();
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  PCRE2_SIZE position = 0;
  // In Oniguruma ^ and $ match at every line.
  return {pcre2_compile(units_of(expression), expression.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                        &error, &position, context.get()),
          pcre2_code_free};
}

// Keeps the search of a text linear in its length. PCRE2's own match limit cannot: it starts again at each
// position, and does not count the scan of a run. Steps are counted, so the outcome is the same everywhere.
class StepBudget {
 public:
  static constexpr int64_t kStepsPerByte = 1000;

  explicit StepBudget(size_t bytes)
      : most_(std::min(kStepsPerByte * (static_cast<int64_t>(bytes) + 16),
                       kMostSaved + 4 * static_cast<int64_t>(bytes))),
        left_(most_) {}

  // The callout. Each byte that the search leaves behind earns steps, and moving over 4 bytes costs one.
  static int charge(pcre2_callout_block* at, void* self) {
    StepBudget& budget = *static_cast<StepBudget*>(self);
    const auto start = static_cast<int64_t>(at->start_match);
    const auto position = static_cast<int64_t>(at->current_position);
    const int64_t earned = kStepsPerByte * (start - std::exchange(budget.start_, start));
    const int64_t spent = 1 + std::abs(position - std::exchange(budget.position_, position)) / 4;
    budget.left_ = std::min(budget.left_ + earned, budget.most_) - spent;
    return budget.left_ < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
  }

 private:
  static constexpr int64_t kMostSaved = 20'000'000;  // So that a long text, too, is refused soon.

  int64_t most_;
  int64_t left_;
  int64_t start_ = 0;
  int64_t position_ = 0;
};

// Rewrites an expression for PCRE2. What the two dialects read differently is spelled out or refused. Each
// group starts with a callout and each repeat ends in one, so no backtracking escapes the StepBudget.
class Translator {
 public:
  Translator(std::string_view expression, const JsonFields& source) : rest_(expression), source_(source) {}

  std::string translate() {
    std::string result;
    while (!rest_.empty()) {
      if (rest_.front() == '\\') {
        result += escape();
      } else {
        result += class_depth_ > 0 ? class_member() : plain();
      }
    }
    if (class_depth_ > 0) throw malformed(source_, "the regular expression has a '[' without a ']'");
    return result;
  }

 private:
  static constexpr const char* kCallout = "(?C)";
  static constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  // Outside a class Oniguruma's \w also takes Latin-1's superscripts and fractions.
  static constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

  [[noreturn]] void refuse(std::string_view construct) const {
    throw unsupported(source_, fmt::format("'{}' in a regular expression", construct), "another pattern");
  }

  std::string take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return std::string(taken);
  }

  std::string take_braces() {
    const size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) {
      throw malformed(source_, "the regular expression has an escape without its braces");
    }
    return take(close + 1).substr(1, close - 1);
  }

  bool ends_repeat() const {
    return rest_.substr(0, 1).find_first_of("*+?}") == 0 && rest_.substr(1, 1).find_first_of("*+?{") != 0;
  }

  std::string plain() {
    if (rest_.starts_with("(*")) refuse("(*");
    if (rest_.starts_with("(?")) {
      // Of the options only i means the same in both.
      const size_t end = rest_.find_first_not_of("i-", 2);
      if (end != std::string_view::npos &&
          std::string_view(":)=!<>").find(rest_[end]) == std::string_view::npos) {
        refuse(rest_.substr(0, end + character_at(rest_, end).size));
      }
      // Oniguruma puts all later alternatives under an option that stands alone.
      if (end != std::string_view::npos && rest_[end] == ')' && !at_start_) refuse(rest_.substr(0, end + 1));
    }
    at_start_ = false;
    if (rest_.starts_with('{')) {
      // After an interval, Oniguruma reads + as a repeat of it, and after {n}, ? as optional.
      const size_t end = rest_.find_first_not_of("0123456789,", 1);
      const std::string_view after = end == std::string_view::npos ? "" : rest_.substr(end);
      const bool is_exact = rest_.substr(0, end).find(',') == std::string_view::npos;
      if (after.starts_with("}+") || (is_exact && after.starts_with("}?"))) refuse(rest_.substr(0, end + 2));
    }
    if (rest_.starts_with("(?"))
      return take(std::min(rest_.find_first_of(":)=!>", 2), rest_.size()) + 1) + kCallout;
    if (rest_.starts_with('(') || ends_repeat()) return take(1) + kCallout;
    if (!rest_.starts_with('[')) return take(1);
    class_depth_ = 1;
    std::string opening = take(rest_.starts_with("[^") ? 2 : 1);
    return rest_.starts_with(']') ? opening + take(1) : opening;
  }

  // PCRE2 has no classes within classes, but their union is the same without the brackets.
  std::string class_member() {
    for (const std::string_view construct : {"&&", "[:", "[^"}) {
      if (rest_.starts_with(construct)) refuse(construct);
    }
    std::string member = take(1);
    if (member == "[") {
      ++class_depth_;
      return rest_.starts_with('-') ? "\\" + take(1) : "";
    }
    if (member == "]" && --class_depth_ > 0) return rest_.starts_with('-') ? "\\" + take(1) : "";
    if (member == "-" && rest_.starts_with(']')) return "\\-";
    return member;
  }

  std::string escape() {
    at_start_ = false;
    if (rest_.size() == 1) throw malformed(source_, "the regular expression ends in a backslash");
    std::string sequence = take(2);
    const char letter = sequence[1];
    const bool in_class = class_depth_ > 0;
    const std::string word = fmt::format("[{}{}]", kWord, kLatin1Numbers);
    switch (letter) {
      case 's':  // PCRE2's own \s takes U+180E too.
        return R"(\p{White_Space})";
      case 'S':
        return R"(\P{White_Space})";
      case 'w':
        return in_class ? std::string(kWord) : word;
      case 'W':
        if (in_class) refuse(R"([\W])");
        return "[^" + word.substr(1);
      case 'b':
        return in_class ? sequence : fmt::format("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))", word);
      case 'h':
        return in_class ? "0-9A-Fa-f" : "[0-9A-Fa-f]";
      case 'v':
        return R"(\x0B)";
      case 'u':
        return fmt::format(R"(\x{{{}}})", take(4));
      case 'x':
        if (rest_.starts_with('{')) return fmt::format(R"(\x{{{}}})", take_braces());
        // From \x80 on, Oniguruma means a byte and PCRE2 a character.
        if (rest_.empty() || rest_.front() > '7') refuse(sequence + take(2));
        return sequence;
      case 'p':
      case 'P':
        return property(letter == 'P', take_braces());
      default:
        break;
    }
    const bool is_letter = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (is_letter && std::string_view("adefnrtzADZ").find(letter) == std::string_view::npos) refuse(sequence);
    return sequence;
  }

  // For PCRE2 a bare script name also takes the characters that the script shares with others.
  static std::string property(bool negated, std::string_view name) {
    for (; name.starts_with('^'); name.remove_prefix(1)) negated = !negated;
    int error = 0;
    const bool is_script = compile(fmt::format(R"(\p{{sc:{}}})", name), error) != nullptr;
    return fmt::format(R"(\{}{{{}{}}})", negated ? 'P' : 'p', is_script ? "sc:" : "", name);
  }

  std::string_view rest_;
  const JsonFields& source_;
  int class_depth_ = 0;
  bool at_start_ = true;
};

}  // namespace

Regex::Regex(std::string_view expression, const JsonFields& source) : place_(source.place()) {
  constexpr size_t kMaxBytes = 65536;
  if (expression.size() > kMaxBytes)
    throw malformed(source,
                    fmt::format("the regular expression is longer than the limit of {} bytes", kMaxBytes));
  int error = 0;
  Owned<pcre2_code> code = compile(Translator(expression, source).translate(), error);
  if (!code) throw malformed(source, fmt::format("the regular expression is invalid: {}", message_of(error)));
  // Where there is no JIT this fails, and the interpreter finds the same matches.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  code_ = std::move(code);
}

std::vector<Span> Regex::find_all(std::string_view text) const {
  const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  StepBudget budget(text.size());
  pcre2_set_callout(context.get(), StepBudget::charge, &budget);
  constexpr uint32_t kMaxHeapKiB = 256 * 1024;
  pcre2_set_heap_limit(context.get(), kMaxHeapKiB);
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(data.get());

  std::vector<Span> matches;
  for (size_t position = 0; !text.empty();) {
    const auto search = [&](uint32_t options) {
      return pcre2_match(code_.get(), units_of(text), text.size(), position, options | PCRE2_NO_UTF_CHECK,
                         data.get(), context.get());
    };
    int status = search(0);
    // The JIT's stack is small; the interpreter backtracks on the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_MATCHLIMIT) {
      throw InputError(
          "{}: the regular expression backtracks past the limit of {} steps a byte on a text of {} bytes; "
          "simplify it, or shorten the text's runs of like characters",
          place_, StepBudget::kStepsPerByte, text.size());
    }
    if (status < 0) {
      throw InputError("{}: the regular expression gave up on a text of {} bytes ({}); shorten the text",
                       place_, text.size(), message_of(status));
    }
    const Span match{bounds[0], bounds[1]};
    const bool is_empty = match.begin == match.end;
    // An empty match does not count where the last match ended.
    if (!is_empty || matches.empty() || matches.back().end != match.end) matches.push_back(match);
    if (match.end == text.size()) break;
    position = match.end + (is_empty ? character_at(text, match.end).size : 0);
  }
  return matches;
}

}  // namespace peftrun::text
