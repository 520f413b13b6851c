#include <algorithm>

#include "text/jinja/renderer.hpp"

namespace peftrun::jinja {

Value Renderer::paid(Value value) {
  spend(value.breadth());
  return value;
}

Value Renderer::evaluate(const Expression& expression, const Scope& scope) {
  return on_line(expression.line, [&] {
    const Deeper level(context_.depth, kMaxRenderDepth);
    spend(1);
    return evaluate_kind(expression, scope);
  });
}

Value Renderer::evaluate_kind(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Expression::Kind::kLiteral:
      return expression.value.borrowed();
    case Expression::Kind::kName:
      if (const Value* value = scope.find(expression.value.str())) return *value;
      if (const Builtin function = find_function(expression.value.str())) return Value::function({function});
      return Value::undefined(expression.value.borrowed());
    case Expression::Kind::kList:
    case Expression::Kind::kTuple:
    case Expression::Kind::kDict:
      return evaluate_collection(expression, scope);
    case Expression::Kind::kAttribute:
      return get_attribute(operand(0), expression.value.borrowed());
    case Expression::Kind::kItem:
    case Expression::Kind::kSlice: {
      const Value object = operand(0);
      if (object.if_text() != nullptr) spend(object.breadth());
      if (expression.kind == Expression::Kind::kItem) return get_item(object, operand(1));
      return paid(get_slice(object, operand(1), operand(2), operand(3)));
    }
    case Expression::Kind::kCall:
      return evaluate_call(expression, scope, {});
    case Expression::Kind::kFilter:
      if (expression.builtin == nullptr)
        reject_unknown(expression.is_test ? "test" : "filter", expression.value.str());
      return gather_arguments(expression, operand(0), scope).run(expression.builtin);
    case Expression::Kind::kNot:
      return !operand(0).is_true();
    case Expression::Kind::kAnd:
    case Expression::Kind::kOr: {
      const Value left = operand(0);
      return left.is_true() == (expression.kind == Expression::Kind::kOr) ? left : operand(1);
    }
    case Expression::Kind::kArithmetic: {
      const Value left = operand(0);
      return paid(apply(expression.operators[0], left, operand(1)));
    }
    case Expression::Kind::kComparison:
      return evaluate_comparison(expression, scope);
    case Expression::Kind::kConditional:
      if (operand(1).is_true()) return operand(0);
      return expression.operands.size() > 2 ? operand(2) : Value();
  }
  return {};
}

Value Renderer::evaluate_collection(const Expression& expression, const Scope& scope) {
  Values items;
  items.reserve(expression.operands.size());
  const Held held(bytes_of(items));
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.kind != Expression::Kind::kDict)
    return Value::list(std::move(items),
                       expression.kind == Expression::Kind::kList ? ListKind::kList : ListKind::kTuple);
  Entries entries;
  for (size_t i = 0; i < items.size(); i += 2) put(entries, items[i], items[i + 1]);
  return Value::dict(std::move(entries));
}

Value Renderer::evaluate_comparison(const Expression& chain, const Scope& scope) {
  Value left = evaluate(chain.operands[0], scope);
  for (size_t i = 0; i < chain.operators.size(); ++i) {
    Value right = evaluate(chain.operands[i + 1], scope);
    if (!apply(chain.operators[i], left, right).is_true()) return false;
    left = std::move(right);
  }
  return true;
}

Value Renderer::evaluate_call(const Expression& expression, const Scope& scope, const Value& caller) {
  const Expression& named = expression.operands[0];
  const Value callee = evaluate(named, scope);
  const Function* function = callee.if_function();
  if (function == nullptr && callee.is_undefined() && named.kind == Expression::Kind::kAttribute)
    throw Fault("the method '{}' is not supported, or not for this value", named.value.str());
  if (function == nullptr) callee.reject("a function or a macro");
  Call call = gather_arguments(expression, function->self, scope);
  if (!caller.is_undefined()) put(call.named, "caller", caller);
  return function->macro != nullptr ? call_macro(*function, call) : call.run(function->builtin);
}

Call Renderer::gather_arguments(const Expression& expression, Value self, const Scope& scope) {
  Call call{context_, std::move(self)};
  for (size_t i = 0; i < expression.keywords.size(); ++i) {
    const Value& keyword = expression.keywords[i];
    Value argument = evaluate(expression.operands[i + 1], scope);
    if (keyword.is_undefined()) {
      call.positional.push_back(std::move(argument));
    } else if (keyword.str() == "*") {
      const std::shared_ptr<const List> list = paid(argument).iterate();
      call.positional.insert(call.positional.end(), list->items.begin(), list->items.end());
    } else if (keyword.str() == "**") {
      for (const auto& [name, value] : argument.entries()) {
        put(call.named, name.text(), value);
      }
    } else {
      put(call.named, keyword.borrowed(), std::move(argument));
    }
    call.held.set(bytes_of(call.positional) + bytes_of(call.named));
  }
  return call;
}

}  // namespace peftrun::jinja
