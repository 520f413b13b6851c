#include "text/jinja/renderer.hpp"

#include <algorithm>

#include "text/jinja/print.hpp"

namespace peftrun::jinja {

namespace {

constexpr size_t kNamesPerStep = 8;

}  // namespace

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer.get()) {
    spend(1 + scope->variables.size() * (1 + name.size() / kBytesPerStep) / kNamesPerStep);
    for (const auto& [known, value] : scope->variables) {
      if (known == name) return &value;
    }
  }
  return nullptr;
}

void Scope::set(std::string_view name, Value value) {
  spend(variables.size() * (1 + name.size() / kBytesPerStep) / kNamesPerStep);
  const auto known =
      std::ranges::find_if(variables, [&](const auto& variable) { return variable.first == name; });
  if (known == variables.end()) {
    variables.emplace_back(name, std::move(value));
  } else {
    known->second = std::move(value);
  }
}

MarkedText Renderer::render(const Body& body, const Entries& variables) {
  const ScopePointer scope = inside(nullptr);
  for (const auto& [name, value] : variables) scope->set(name.str(), value.borrowed());
  MarkedText out;
  run(body, scope, out);
  return out;
}

Renderer::Flow Renderer::run(const Body& body, const ScopePointer& scope, MarkedText& out) {
  const Deeper level(context_.depth, kMaxRenderDepth);
  spend(1);
  for (const Statement& statement : body) {
    const Flow flow = on_line(statement.line, [&] { return run(statement, scope, out); });
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run(const Statement& statement, const ScopePointer& scope, MarkedText& out) {
  using Kind = Statement::Kind;
  const std::vector<Expression>& expressions = statement.expressions;
  spend(1);
  switch (statement.kind) {
    case Kind::kOutput:
      write(evaluate(expressions[0], *scope), out);
      break;
    case Kind::kIf:
      for (size_t i = 0; i < statement.bodies.size(); ++i) {
        if (i == expressions.size() || evaluate(expressions[i], *scope).is_true())
          return run(statement.bodies[i], scope, out);
      }
      break;
    case Kind::kFor:
      return run_loop(statement, scope, out);
    case Kind::kSet:
      assign(expressions[0], evaluate(expressions[1], *scope), *scope);
      break;
    case Kind::kCapture:
      run_capture(statement, scope, out);
      break;
    case Kind::kWith: {
      const ScopePointer inner = inside(scope);
      for (size_t i = 0; i < expressions.size(); i += 2)
        assign(expressions[i], evaluate(expressions[i + 1], *scope), *inner);
      return run(statement.bodies[0], inner, out);
    }
    case Kind::kMacro:
      scope->set(statement.name, Value::function({.macro = &statement, .scope = scope}));
      break;
    case Kind::kCall:
      write(evaluate_call(expressions[0], *scope,
                          Value::function({.macro = &statement.bodies[0].front(), .scope = scope})),
            out);
      break;
    case Kind::kGeneration: {
      MarkedText generated;
      run(statement.bodies[0], inside(scope), generated);
      generated.mark_all(kGenerated);
      write(std::move(generated), out);
      break;
    }
    case Kind::kBreak:
      return Flow::kBreak;
    case Kind::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::run_loop(const Statement& loop, const ScopePointer& scope, MarkedText& out) {
  const Expression& target = loop.expressions[0];
  const Value sequence = evaluate(loop.expressions[1], *scope);
  std::shared_ptr<const List> list = sequence.iterate();
  if (sequence.if_list() == nullptr) spend(list->items.size());
  const ScopePointer pass = inside(scope);
  if (loop.expressions.size() > 2) {
    Values kept = list->items;
    const Held held(bytes_of(kept));
    std::erase_if(kept, [&](const Value& item) {
      assign(target, item, *pass);
      return !evaluate(loop.expressions[2], *pass).is_true();
    });
    list = Value::list(std::move(kept)).iterate();
  }
  bool ended_a_pass = false;  // Jinja runs `else` unless a pass reached the end of the body.
  for (int64_t index = 0; index < std::ssize(list->items); ++index) {
    pass->variables.clear();
    assign(target, list->items[index], *pass);
    pass->set("loop", Loop{list, index});
    const Flow flow = run(loop.bodies[0], pass, out);
    if (flow == Flow::kBreak) break;
    ended_a_pass = ended_a_pass || flow == Flow::kNext;
  }
  return ended_a_pass || loop.bodies.size() == 1 ? Flow::kNext : run(loop.bodies[1], inside(scope), out);
}

void Renderer::run_capture(const Statement& capture, const ScopePointer& scope, MarkedText& out) {
  const ScopePointer inner = inside(scope);
  MarkedText text;
  run(capture.bodies[0], inner, text);
  inner->set(kBlockText, std::move(text));
  Value filtered = evaluate(capture.expressions[0], *inner);
  if (capture.expressions.size() == 1) return write(filtered, out);
  assign(capture.expressions[1], std::move(filtered), *scope);
}

void Renderer::write(const Value& value, MarkedText& out) {
  if (is_strict_ && (value.is_undefined() || value.is_none())) value.reject("text");
  spend(value.weight());
  print(value, out);
}

void Renderer::assign(const Expression& target, Value value, Scope& scope) {
  if (target.kind == Expression::Kind::kName) return scope.set(target.value.str(), std::move(value));
  if (target.kind == Expression::Kind::kAttribute) {
    const Value object = evaluate(target.operands[0], scope);
    if (object.if_namespace() == nullptr) object.reject("a namespace to set an attribute of");
    Entries& entries = *object.if_namespace();
    const size_t bytes_before = bytes_of(entries);
    put(entries, target.value.borrowed(), std::move(value));
    return context_.held.add(bytes_of(entries) - bytes_before);
  }
  const std::shared_ptr<const List> parts = value.iterate();
  if (parts->items.size() != target.operands.size())
    throw Fault("{} values cannot be unpacked into {} names", parts->items.size(), target.operands.size());
  for (size_t i = 0; i < parts->items.size(); ++i) assign(target.operands[i], parts->items[i], scope);
}

Value Renderer::call_macro(const Function& function, const Call& call) {
  const Statement& macro = *function.macro;
  const ScopePointer home = function.scope.lock();
  if (!home) throw Fault("the macro '{}' is called after the block that defined it has ended", macro.name);
  const ScopePointer scope = inside(home);
  const std::vector<std::string>& parameters = macro.parameters;

  Values extra;
  for (size_t i = 0; i < call.positional.size(); ++i) {
    if (i < parameters.size()) {
      scope->set(parameters[i], call.positional[i]);
    } else {
      extra.push_back(call.positional[i]);
    }
  }
  if (!extra.empty() && !macro.takes_varargs)
    throw Fault("the macro '{}' takes at most {} arguments", macro.name, parameters.size());
  Entries named = call.named;
  const Held held(bytes_of(extra) + bytes_of(named));
  const auto take = [&](std::string_view name) {
    spend(named.size());
    const auto found =
        std::ranges::find_if(named, [&](const auto& entry) { return entry.first.str() == name; });
    if (found == named.end()) return false;
    scope->set(name, found->second);
    named.erase(found);
    return true;
  };
  const size_t first_default = parameters.size() - macro.expressions.size();
  for (size_t i = call.positional.size(); i < parameters.size(); ++i) {
    if (take(parameters[i])) continue;
    scope->set(parameters[i], i < first_default ? Value::undefined(parameters[i])
                                                : evaluate(macro.expressions[i - first_default], *scope));
  }
  take("caller");
  if (!named.empty() && !macro.takes_kwargs)
    throw Fault("the macro '{}' takes no argument '{}'", macro.name, named.front().first.str());
  if (macro.takes_varargs) scope->set("varargs", Value::list(std::move(extra), ListKind::kTuple));
  if (macro.takes_kwargs) scope->set("kwargs", Value::dict(std::move(named)));

  MarkedText out;
  run(macro.bodies[0], scope, out);
  return out;
}

}  // namespace peftrun::jinja
