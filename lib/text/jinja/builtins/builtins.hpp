#pragma once

#include <array>
#include <ctime>
#include <deque>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.hpp"

// Filters, tests, methods and global functions.
namespace peftrun::jinja {

// What one render owns.
struct Context {
  std::tm now{};
  int depth = 0;
  std::deque<Entries> namespaces;
  Held held;  // By the namespaces.
};

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback = std::nullopt;  // Without one, the argument is required.
};

struct Call {
  Context& context;
  Value self;  // What is filtered or tested, or the method's object.
  Values positional;
  Entries named;
  Held held;  // By the arguments.

  // Runs the function, and charges for what goes in and comes out.
  Value run(Builtin builtin) const;

  // The arguments in the order of the parameters, by Python's rules.
  template <size_t kCount>
  std::array<Value, kCount> bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> bound;
    bind_into(parameters, bound);
    return bound;
  }
  Value only_argument() const { return bind({{"value"}})[0]; }
  // `self`, of a call that takes no arguments.
  const Value& alone() const {
    bind_into({}, {});
    return self;
  }

 private:
  void bind_into(std::span<const Parameter> parameters, std::span<Value> bound) const;
};

struct NamedBuiltin {
  std::string_view name;
  Builtin builtin;
};

// Each gives null for a name that it does not know.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_list_filter(std::string_view name);  // Those of the filters that go through a sequence.
Builtin find_test(std::string_view name);
Builtin find_function(std::string_view name);
Builtin find_method(const Value& object, std::string_view name);
Builtin find_string_method(std::string_view name);

// `kind` is "filter" or "test".
[[noreturn]] void reject_unknown(std::string_view kind, std::string_view name);

// A dict's items as a list of (key, value).
Values item_pairs(const Entries& entries);

}  // namespace peftrun::jinja
