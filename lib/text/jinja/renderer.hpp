#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/syntax.hpp"

namespace peftrun::jinja {

// The variables of the template, of one pass of a loop, or of one call. An `if` has none of its own.
struct Scope {
  std::shared_ptr<Scope> outer;
  std::vector<std::pair<std::string_view, Value>> variables;

  const Value* find(std::string_view name) const;
  void set(std::string_view name, Value value);
};

// One render: statements are in renderer.cpp, and expressions in evaluate.cpp. Throws Fault.
class Renderer {
 public:
  Renderer(const std::tm& now, int64_t max_steps, bool is_strict)
      : budget_(max_steps), context_{now}, is_strict_(is_strict) {}

  MarkedText render(const Body& body, const Entries& variables);

 private:
  using ScopePointer = std::shared_ptr<Scope>;
  enum class Flow { kNext, kBreak, kContinue };

  static ScopePointer inside(const ScopePointer& outer) { return std::make_shared<Scope>(Scope{outer}); }

  Flow run(const Body& body, const ScopePointer& scope, MarkedText& out);
  Flow run(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  Flow run_loop(const Statement& loop, const ScopePointer& scope, MarkedText& out);
  void run_capture(const Statement& capture, const ScopePointer& scope, MarkedText& out);
  void write(const Value& value, MarkedText& out);
  void assign(const Expression& target, Value value, Scope& scope);
  Value call_macro(const Function& function, const Call& call);

  Value evaluate(const Expression& expression, const Scope& scope);
  Value evaluate_kind(const Expression& expression, const Scope& scope);
  Value evaluate_collection(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& chain, const Scope& scope);
  // `caller` is the body of a call block, or undefined.
  Value evaluate_call(const Expression& expression, const Scope& scope, const Value& caller);
  Call gather_arguments(const Expression& expression, Value self, const Scope& scope);
  // Charges for a value that was just built.
  Value paid(Value value);

  Budget budget_;
  Context context_;
  bool is_strict_;
};

}  // namespace peftrun::jinja
