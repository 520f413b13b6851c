// What can follow `is`.
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace peftrun::jinja {
namespace {

using enum Operator;

template <bool (*kHolds)(const Value&)>
Value plain(const Call& call) {
  return kHolds(call.alone());
}

bool is_defined(const Value& value) { return !value.is_undefined(); }
bool is_undefined(const Value& value) { return value.is_undefined(); }
bool is_none(const Value& value) { return value.is_none(); }
bool is_boolean(const Value& value) { return value.is_bool(); }
bool is_true(const Value& value) { return value.is_bool() && value.is_true(); }
bool is_false(const Value& value) { return value.is_bool() && !value.is_true(); }
bool is_integer(const Value& value) { return value.is_integer() && !value.is_bool(); }
bool is_float(const Value& value) { return value.is_float(); }
bool is_number(const Value& value) { return value.is_number(); }
bool is_string(const Value& value) { return value.if_text() != nullptr; }
bool is_escaped(const Value& value) { return is_string(value) && value.text().is_markup(); }
bool is_mapping(const Value& value) { return value.if_dict() != nullptr; }
bool is_even(const Value& value) { return apply(kModulo, value, 2) == 0; }
bool is_odd(const Value& value) { return apply(kModulo, value, 2) == 1; }

// Jinja's undefined value passes these three: it can be measured, gone through and called.
bool is_callable(const Value& value) { return value.if_function() != nullptr || value.is_undefined(); }
bool is_iterable(const Value& value) {
  return is_string(value) || is_mapping(value) || value.if_list() != nullptr || value.is_undefined();
}
bool is_sequence(const Value& value) {
  return is_iterable(value) && (value.if_list() == nullptr || value.if_list()->kind != ListKind::kIterator);
}

template <Operator kOperator>
Value compare(const Call& call) {
  return apply(kOperator, call.self, call.only_argument());
}

Value same_as(const Call& call) {
  const Value& self = call.self;
  const Value other = call.only_argument();
  return self.type_name() == other.type_name() && self.if_list() == other.if_list() &&
         self.if_dict() == other.if_dict() && self == other;
}

template <bool kUpper>
Value has_case(const Call& call) {
  return find_string_method(kUpper ? "isupper" : "islower")({call.context, to_text(call.alone())});
}

constexpr NamedBuiltin kTests[]{
    {"defined", plain<is_defined>},
    {"undefined", plain<is_undefined>},
    {"none", plain<is_none>},
    {"boolean", plain<is_boolean>},
    {"true", plain<is_true>},
    {"false", plain<is_false>},
    {"integer", plain<is_integer>},
    {"float", plain<is_float>},
    {"number", plain<is_number>},
    {"string", plain<is_string>},
    {"escaped", plain<is_escaped>},
    {"mapping", plain<is_mapping>},
    {"iterable", plain<is_iterable>},
    {"sequence", plain<is_sequence>},
    {"callable", plain<is_callable>},
    {"even", plain<is_even>},
    {"odd", plain<is_odd>},
    {"divisibleby",
     [](const Call& call) -> Value { return apply(kModulo, call.self, call.only_argument()) == 0; }},
    {"upper", has_case<true>},
    {"lower", has_case<false>},
    {"sameas", same_as},
    {"in", compare<kIn>},
    {"equalto", compare<kEqual>},
    {"eq", compare<kEqual>},
    {"==", compare<kEqual>},
    {"ne", compare<kUnequal>},
    {"!=", compare<kUnequal>},
    {"lessthan", compare<kLess>},
    {"lt", compare<kLess>},
    {"<", compare<kLess>},
    {"le", compare<kLessOrEqual>},
    {"<=", compare<kLessOrEqual>},
    {"greaterthan", compare<kGreater>},
    {"gt", compare<kGreater>},
    {">", compare<kGreater>},
    {"ge", compare<kGreaterOrEqual>},
    {">=", compare<kGreaterOrEqual>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace peftrun::jinja
