#include "text/jinja/operators.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "text/jinja/markup.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun::jinja {
namespace {

using enum Operator;

[[noreturn]] void overflow() { throw Fault("the result does not fit an integer of 64 bits"); }

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) overflow();
  }
  return result;
}

int64_t on_integers(Operator operation, int64_t a, int64_t b) {
  int64_t result = 0;
  if (operation == kPower) return integer_power(a, b);
  if (operation == kAdd || operation == kSubtract || operation == kMultiply) {
    const bool overflows = operation == kAdd        ? __builtin_add_overflow(a, b, &result)
                           : operation == kSubtract ? __builtin_sub_overflow(a, b, &result)
                                                    : __builtin_mul_overflow(a, b, &result);
    if (overflows) overflow();
    return result;
  }
  if (b == -1) return operation == kModulo ? 0 : on_integers(kSubtract, 0, a);
  // Python rounds a quotient down, and C++ toward zero.
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (operation == kModulo) return a % b + (rounded_up ? b : 0);
  return a / b - (rounded_up ? 1 : 0);
}

double on_floats(Operator operation, double a, double b) {
  if (operation == kAdd) return a + b;
  if (operation == kSubtract) return a - b;
  if (operation == kMultiply) return a * b;
  if (operation == kDivide) return a / b;
  if (operation == kPower) return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return operation == kModulo ? rest : std::round((a - rest) / b);
}

Value on_numbers(Operator operation, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (operation == kDivide || operation == kFloorDivide || operation == kModulo))
    throw Fault("division by zero");
  if (left.is_float() || right.is_float() || operation == kDivide || (operation == kPower && b < 0))
    return on_floats(operation, a, b);
  return on_integers(operation, left.integer(), right.integer());
}

Value concatenate(const Value& left, const Value& right) {
  MarkedText joined = to_text(left);
  print(right, joined);
  return joined;
}

Value add(const Value& left, const Value& right) {
  if (left.if_text() != nullptr) {
    if (right.if_text() == nullptr) right.reject("a string to add to a string");
    return added(left.text(), right.text());
  }
  if (left.if_list() == nullptr) {
    if (!left.is_number()) left.reject("a string, a number or a list to add to");
    return on_numbers(kAdd, left, right);
  }
  if (right.if_list() == nullptr) right.reject("a list to add to a list");
  Values items = left.if_list()->items;
  items.insert(items.end(), right.if_list()->items.begin(), right.if_list()->items.end());
  return Value::list(std::move(items), left.if_list()->kind);
}

Value repeat(const Value& sequence, int64_t times) {
  if (!sequence.is_true()) return sequence;
  if (const MarkedText* string = sequence.if_text()) {
    MarkedText repeated;
    // By doubling, from the highest bit of `times` down.
    for (int bit = times > 0 ? std::bit_width(static_cast<uint64_t>(times)) : 0; bit-- > 0;) {
      repeated.append(MarkedText(repeated));
      if (((times >> bit) & 1) != 0) repeated.append(*string);
    }
    return std::move(repeated).as_markup(string->is_markup());
  }
  const List& list = *sequence.if_list();
  Values items;
  // One item too many is enough for Value::list to refuse it.
  for (int64_t i = 0; i < times && !list.items.empty() && items.size() <= kMaxItems; ++i)
    items.insert(items.end(), list.items.begin(), list.items.end());
  return Value::list(std::move(items), list.kind);
}

bool is_sequence(const Value& value) { return value.if_text() != nullptr || value.if_list() != nullptr; }

bool contains(const Value& whole, const Value& part) {
  if (whole.if_text() != nullptr) return find_text(whole.str(), part.str(), Side::kLeft) != std::string::npos;
  if (whole.if_dict() != nullptr) return find(whole.entries(), part) != nullptr;
  const std::shared_ptr<const List> list = whole.iterate();
  return std::ranges::any_of(list->items, [&](const Value& item) { return item == part; });
}

}  // namespace

Value apply(Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case kEqual:
      return left == right;
    case kUnequal:
      return left != right;
    case kLess:
      return left.compare(right) < 0;
    case kLessOrEqual:
      return left.compare(right) <= 0;
    case kGreater:
      return left.compare(right) > 0;
    case kGreaterOrEqual:
      return left.compare(right) >= 0;
    case kIn:
      return contains(right, left);
    case kNotIn:
      return !contains(right, left);
    case kConcatenate:
      return concatenate(left, right);
    case kAdd:
      return add(left, right);
    default:
      if (operation == kMultiply && is_sequence(left)) return repeat(left, right.integer());
      if (operation == kMultiply && is_sequence(right)) return repeat(right, left.integer());
      if (operation == kModulo && left.if_text() != nullptr) return percent_format(left.text(), right);
      return on_numbers(operation, left, right);
  }
}

int64_t whole_part(double number) {
  if (!std::isfinite(number) || std::abs(number) >= 0x1p63) overflow();
  return static_cast<int64_t>(number);
}

}  // namespace peftrun::jinja
