#include "text/jinja/expression_parser.hpp"

#include <algorithm>

#include "text/jinja/builtins/builtins.hpp"

namespace peftrun::jinja {
namespace {

struct Symbol {
  std::string_view spelling;
  Operator operation;
  size_t level = 0;  // A higher one binds more tightly.
};

using enum Operator;
constexpr Symbol kComparisons[]{{"==", kEqual},  {"!=", kUnequal},        {"<", kLess}, {"<=", kLessOrEqual},
                                {">", kGreater}, {">=", kGreaterOrEqual}, {"in", kIn}};
constexpr Symbol kArithmetic[]{{"+", kAdd, 0},      {"-", kSubtract, 0}, {"~", kConcatenate, 1},
                               {"*", kMultiply, 2}, {"/", kDivide, 2},   {"//", kFloorDivide, 2},
                               {"%", kModulo, 2},   {"**", kPower, 3}};
constexpr size_t kLevels = 4;

// A long chain such as a + b + ... makes a deep tree without any recursion in the parser.
void attach(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting) throw Fault("the expression is more than {} levels deep", kMaxNesting);
  parent.operands.push_back(std::move(operand));
}

}  // namespace

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++at_;
  return token;
}

bool ExpressionParser::is_at(std::string_view spelling, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         token.spelling == spelling;
}

bool ExpressionParser::accept(std::string_view spelling) {
  if (!is_at(spelling)) return false;
  ++at_;
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) unexpected(fmt::format("'{}'", spelling));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Token::Kind::kName) unexpected("a name");
  return next().spelling;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  throw Fault("expected {}, but found '{}'", wanted, peek().spelling);
}

Expression ExpressionParser::over(Kind kind, Expression operand, Value value) const {
  Expression parent = node(kind, std::move(value));
  attach(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::expression() {
  const Deeper level = deeper();
  Expression result = logical(Kind::kOr);
  while (accept("if")) {
    result = over(Kind::kConditional, std::move(result));
    attach(result, logical(Kind::kOr));
    if (accept("else")) attach(result, expression());
  }
  return result;
}

Expression ExpressionParser::tuple(bool with_conditional) {
  const auto item = [&] { return with_conditional ? expression() : logical(Kind::kOr); };
  Expression first = item();
  if (!is_at(",")) return first;
  Expression items = over(Kind::kTuple, std::move(first));
  while (accept(",") && !is_at(")") && peek().kind != Token::Kind::kTagEnd) attach(items, item());
  return items;
}

Expression ExpressionParser::target() {
  const Deeper level = deeper();
  const auto item = [&] {
    if (accept("(")) {
      Expression inner = target();
      expect(")");
      return inner;
    }
    Expression name = node(Kind::kName, expect_name());
    return accept(".") ? over(Kind::kAttribute, std::move(name), expect_name()) : name;
  };
  Expression first = item();
  if (!is_at(",")) return first;
  Expression items = over(Kind::kTuple, std::move(first));
  while (accept(",") && !is_at(")") && !is_at("in") && !is_at("=")) attach(items, item());
  return items;
}

Expression ExpressionParser::block_filters(bool starts_bare) {
  Expression result = node(Kind::kName, kBlockText);
  if (starts_bare) result = filter(std::move(result));
  while (accept("|")) result = filter(std::move(result));
  return result;
}

Expression ExpressionParser::logical(Kind kind) {
  const auto operand = [&] { return kind == Kind::kOr ? logical(Kind::kAnd) : negation(); };
  Expression result = operand();
  while (accept(kind == Kind::kOr ? "or" : "and")) {
    result = over(kind, std::move(result));
    attach(result, operand());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Deeper level = deeper();
  return over(Kind::kNot, negation());
}

Expression ExpressionParser::comparison() {
  Expression chain = over(Kind::kComparison, arithmetic(0));
  for (;;) {
    const bool is_negated = is_at("not") && is_at("in", 1) && accept("not");
    const auto* symbol =
        std::ranges::find_if(kComparisons, [&](const Symbol& each) { return is_at(each.spelling); });
    if (symbol == std::end(kComparisons)) break;
    next();
    chain.operators.push_back(is_negated ? kNotIn : symbol->operation);
    attach(chain, arithmetic(0));
  }
  if (chain.operators.empty()) return std::move(chain.operands.front());
  return chain;
}

Expression ExpressionParser::arithmetic(size_t level) {
  if (level == kLevels) return unary(true);
  Expression result = arithmetic(level + 1);
  for (;;) {
    const auto* symbol = std::ranges::find_if(
        kArithmetic, [&](const Symbol& each) { return each.level == level && is_at(each.spelling); });
    if (symbol == std::end(kArithmetic)) return result;
    result = over(Kind::kArithmetic, std::move(result));
    result.operators = {symbol->operation};
    next();
    attach(result, arithmetic(level + 1));
  }
}

Expression ExpressionParser::unary(bool with_filters) {
  const Deeper level = deeper();
  Expression result;
  if (is_at("-") || is_at("+")) {
    result = over(Kind::kArithmetic, node(Kind::kLiteral, 0));
    result.operators = {next().spelling == "-" ? kSubtract : kAdd};
    attach(result, unary(false));
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      result = filter(std::move(result));
    } else if (accept("is")) {
      result = test(std::move(result));
    } else {
      break;
    }
  }
  return result;
}

Expression ExpressionParser::primary() {
  if (accept("[")) return collection(Kind::kList, "]");
  if (accept("{")) return collection(Kind::kDict, "}");
  if (accept("(")) {
    Expression inner = is_at(")") ? node(Kind::kTuple) : tuple();
    expect(")");
    return inner;
  }
  Expression result = node(Kind::kLiteral, peek().value);
  if (accept("true") || accept("True")) {
    result.value = true;
  } else if (accept("false") || accept("False")) {
    result.value = false;
  } else if (accept("none") || accept("None")) {
    result.value = None();
  } else if (peek().kind == Token::Kind::kName) {
    result.kind = Kind::kName;
    result.value = next().spelling;
  } else if (peek().kind != Token::Kind::kLiteral) {
    unexpected("a value");
  } else if (next().value.if_text() != nullptr) {
    MarkedText joined = result.value.text();
    while (peek().kind == Token::Kind::kLiteral && peek().value.if_text() != nullptr)
      joined.append(next().value.str());
    result.value = std::move(joined);
  }
  return result;
}

Expression ExpressionParser::collection(Kind kind, std::string_view close) {
  Expression result = node(kind);
  while (!accept(close)) {
    attach(result, expression());
    if (kind == Kind::kDict) {
      expect(":");
      attach(result, expression());
    }
    if (!is_at(close)) expect(",");
  }
  return result;
}

Expression ExpressionParser::postfix(Expression object) {
  for (;;) {
    if (is_at(".") && peek(1).value.is_integer()) {
      next();
      object = over(Kind::kItem, std::move(object));
      attach(object, primary());
    } else if (accept(".")) {
      object = over(Kind::kAttribute, std::move(object), expect_name());
    } else if (accept("[")) {
      object = subscript(std::move(object));
    } else if (is_at("(")) {
      object = over(Kind::kCall, std::move(object));
      arguments(object);
    } else {
      return object;
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return is_at(":") || is_at("]") ? node(Kind::kLiteral, None()) : expression(); };
  Expression result = over(Kind::kItem, std::move(object));
  attach(result, is_at(":") ? bound() : expression());
  if (accept(":")) {
    result.kind = Kind::kSlice;
    attach(result, bound());
    attach(result, accept(":") ? bound() : node(Kind::kLiteral, None()));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::builtin_call(Expression subject, bool is_test) {
  Expression call = over(Kind::kFilter, std::move(subject), peek().spelling);
  const std::string& name = call.value.str();
  call.is_test = is_test;
  call.builtin = is_test ? find_test(name) : find_filter(name);
  if (call.builtin == nullptr && open_branches == 0 && peek().kind == Token::Kind::kName)
    reject_unknown(is_test ? "test" : "filter", name);
  expect_name();
  return call;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression call = builtin_call(std::move(subject), false);
  if (is_at("(")) arguments(call);
  return call;
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = accept("not");
  Expression call = builtin_call(std::move(subject), true);
  const bool is_name = peek().kind == Token::Kind::kName && !is_at("and") && !is_at("or") && !is_at("else");
  if (is_at("(")) {
    arguments(call);
  } else if (is_name || peek().kind == Token::Kind::kLiteral || is_at("[") || is_at("{")) {
    call.keywords.emplace_back();
    attach(call, postfix(primary()));
  }
  return is_negated ? over(Kind::kNot, std::move(call)) : call;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  while (!accept(")")) {
    Value keyword;
    if (is_at("*") || is_at("**")) {
      keyword = next().spelling;
    } else if (is_at("=", 1)) {
      keyword = expect_name();
      next();
    }
    call.keywords.push_back(std::move(keyword));
    attach(call, expression());
    if (!is_at(")")) expect(",");
  }
}

}  // namespace peftrun::jinja
