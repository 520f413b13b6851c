#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/json.hpp"
#include "text/jinja/fault.hpp"
#include "text/jinja/marked_text.hpp"

// Python's values, as far as templates meet them. All but a namespace are immutable, and cheap to copy.
namespace peftrun::jinja {

class Value;
struct List;
struct Dict;
struct Function;

using Values = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;  // In the order of insertion.

struct None {};

struct Undefined {
  std::shared_ptr<const MarkedText> name;  // For messages; may be null.
};

// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> list;
  int64_t index = 0;
};

// An iterator, which filters such as `select` give, is true even when it is empty, and cannot be printed.
enum class ListKind { kList, kTuple, kIterator };

class Value {
 public:
  Value() = default;  // Undefined.
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool flag) : data_(flag) {}
  Value(int number) : data_(int64_t{number}) {}
  Value(int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(MarkedText text) : data_(std::make_shared<const MarkedText>(std::move(text))) {}
  Value(std::string text) : Value(MarkedText(std::move(text))) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Loop loop) : data_(std::move(loop)) {}

  // These three throw Fault for a value that is too large or too deep.
  static Value list(Values items, ListKind kind = ListKind::kList);
  static Value dict(Entries entries);  // No two keys may be equal.
  static Value function(Function function);
  // The render owns the entries, so namespaces may refer to each other freely.
  static Value name_space(Entries* entries);
  // With a label, every string in it is marked.
  static Value from_json(const OrderedJson& json, std::optional<int32_t> label = std::nullopt);

  // The same value, valid while this one lives. Threads can copy a text without touching a shared counter.
  Value borrowed() const;
  static Value undefined(const Value& name);

  bool is_undefined() const { return std::holds_alternative<Undefined>(data_); }
  bool is_none() const { return std::holds_alternative<None>(data_); }
  bool is_bool() const { return std::holds_alternative<bool>(data_); }
  bool is_integer() const { return is_bool() || std::holds_alternative<int64_t>(data_); }
  bool is_float() const { return std::holds_alternative<double>(data_); }
  bool is_number() const { return is_integer() || is_float(); }

  // Each is null for a value of another type.
  const MarkedText* if_text() const { return pointer<MarkedText>(); }
  const List* if_list() const { return pointer<List>(); }
  const Dict* if_dict() const { return pointer<Dict>(); }
  const Function* if_function() const { return pointer<Function>(); }
  const Loop* if_loop() const { return std::get_if<Loop>(&data_); }
  Entries* if_namespace() const;

  // Each throws Fault for a value of another type.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const std::string& str() const { return text().str(); }
  const Entries& entries() const;
  // What a `for` goes through: a text's characters, a dict's keys, and nothing for an undefined value.
  std::shared_ptr<const List> iterate() const;

  bool is_true() const;
  int64_t length() const;
  std::string_view type_name() const;
  [[noreturn]] void reject(std::string_view wanted) const;

  // The steps that it takes to go through the value's top level, and through all of it.
  size_t breadth() const;
  size_t weight() const;
  int depth() const;

  bool operator==(const Value& other) const;
  // Throws Fault if Python cannot order the two.
  std::partial_ordering compare(const Value& other) const;

 private:
  template <typename T>
  const T* pointer() const {
    const auto* held = std::get_if<std::shared_ptr<const T>>(&data_);
    return held != nullptr ? held->get() : nullptr;
  }

  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<const Function>,
               Loop, Entries*>
      data_;
};

struct Extent {
  size_t weight = 1;
  int depth = 1;

  void add(const Value& member);
};

struct List {
  Values items;
  ListKind kind{};
  Extent extent;
  Held held;
};

struct Dict {
  Entries entries;
  Extent extent;
  Held held;
};

struct Call;
struct Scope;
struct Statement;
using Builtin = Value (*)(const Call&);

// A built-in function, a method with its object, or a macro with the scope that defined it.
struct Function {
  Builtin builtin = nullptr;
  Value self;
  const Statement* macro = nullptr;
  std::weak_ptr<Scope> scope;
  Held held{kOverheadBytes};
};

const Value* find(const Entries& entries, const Value& key);
// Replaces the value of an equal key, in its place.
void put(Entries& entries, Value key, Value value);

}  // namespace peftrun::jinja
