#include "scorer/last_number.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace peftrun {
namespace {

class NumberReader {
 public:
  explicit NumberReader(std::string_view text) : text_(text) {}

  std::optional<std::string> last() {
    std::optional<std::string> number;
    while (at_ < text_.size()) {
      if (digits_at(at_, 1) > 0 || (is_at(at_, ".") && digits_at(at_ + 1, 1) > 0 && stands_apart(at_))) {
        number = read();
      } else {
        ++at_;
      }
    }
    return number;
  }

 private:
  bool is_at(size_t place, std::string_view letters) const {
    return place < text_.size() && letters.find(text_[place]) != std::string_view::npos;
  }

  size_t digits_at(size_t place, size_t most = std::string_view::npos) const {
    size_t count = 0;
    while (count < most && is_at(place + count, "0123456789")) ++count;
    return count;
  }

  // So that neither "10-5" nor "done.5" nor "1...5" ends in anything but 5.
  bool stands_apart(size_t place) const {
    return place == 0 ||
           (std::isalnum(static_cast<unsigned char>(text_[place - 1])) == 0 && !is_at(place - 1, ".)]%-"));
  }

  bool follows_minus() const {
    std::string_view before = text_.substr(0, at_);
    if (before.ends_with('$')) before.remove_suffix(1);
    return std::ranges::any_of(std::array<std::string_view, 2>{"-", "\u2212"}, [&](std::string_view minus) {
      return before.ends_with(minus) && stands_apart(before.size() - minus.size());
    });
  }

  std::string_view take_digits() {
    const std::string_view digits = text_.substr(at_, digits_at(at_));
    at_ += digits.size();
    return digits;
  }

  int64_t take_exponent() {
    constexpr size_t kMostDigits = 3;
    const size_t first = at_ + (is_at(at_ + 1, "+-") ? 2 : 1);
    const size_t count = digits_at(first, kMostDigits + 1);
    if (!is_at(at_, "eE") || count == 0 || count > kMostDigits) return 0;
    const std::string spelled(text_.substr(at_ + 1, first + count - at_ - 1));
    at_ = first + count;
    return std::stoll(spelled);
  }

  std::string read() {
    const bool is_negative = follows_minus();
    std::string digits(take_digits());
    const bool may_have_groups = !digits.empty() && digits.size() <= 3;
    while (may_have_groups && is_at(at_, ",") && digits_at(at_ + 1, 4) == 3) {
      ++at_;
      digits += take_digits();
    }
    int64_t exponent = 0;
    if (is_at(at_, ".") && digits_at(at_ + 1, 1) > 0) {
      ++at_;
      const std::string_view fraction = take_digits();
      digits += fraction;
      exponent = -std::ssize(fraction);
    }
    exponent += take_exponent();
    digits.erase(0, digits.find_first_not_of('0'));
    for (; digits.ends_with('0'); digits.pop_back()) ++exponent;
    return digits.empty() ? "0" : fmt::format("{}{}e{}", is_negative ? "-" : "", digits, exponent);
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

std::optional<std::string> last_number(std::string_view text) { return NumberReader(text).last(); }

}  // namespace peftrun
