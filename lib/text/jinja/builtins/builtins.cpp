// Calls, global functions, and the methods of all but strings.
#include "text/jinja/builtins/builtins.hpp"

#include <algorithm>

#include "text/jinja/print.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

Value range(const Call& call) {
  const auto [first, second, stride] = call.bind({{"start"}, {"stop", None()}, {"step", 1}});
  const int64_t stop = (second.is_none() ? first : second).integer();
  const int64_t step = stride.integer();
  if (step == 0) throw Fault("the step of a range is zero");
  Values items;
  for (int64_t i = second.is_none() ? 0 : first.integer(); step > 0 ? i < stop : i > stop;) {
    if (std::ssize(items) == kMaxRange) throw Fault("a range has more than {} items", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list(std::move(items));
}

// The arguments of Python's dict().
Entries gather_entries(const Call& call) {
  if (call.positional.size() > 1) throw Fault("there are too many arguments");
  Entries entries;
  for (const Value& source : call.positional) {
    const Values pairs = source.if_dict() != nullptr ? item_pairs(source.entries()) : source.iterate()->items;
    for (const Value& pair : pairs) {
      const std::shared_ptr<const List> parts = pair.iterate();
      if (parts->items.size() != 2) pair.reject("a key and a value");
      put(entries, parts->items[0], parts->items[1]);
    }
  }
  for (const auto& [name, value] : call.named) put(entries, name, value);
  return entries;
}

Value strftime_now(const Call& call) {
  // The space tells an empty result from one that does not fit.
  const std::string format = call.bind({{"format"}})[0].str() + " ";
  std::array<char, 1024> buffer{};
  const size_t size = std::strftime(buffer.data(), buffer.size(), format.c_str(), &call.context.now);
  if (size == 0) throw Fault("the date's format is too long");
  return text::repair_utf8({buffer.data(), size - 1});
}

constexpr NamedBuiltin kFunctions[]{
    {"range", range},
    {"dict", [](const Call& call) { return Value::dict(gather_entries(call)); }},
    {"namespace",
     [](const Call& call) {
       Entries& entries = call.context.namespaces.emplace_back(gather_entries(call));
       call.context.held.add(sizeof(Entries) + bytes_of(entries));
       return Value::name_space(&entries);
     }},
    {"strftime_now", strftime_now},
    {"raise_exception",
     [](const Call& call) -> Value { throw Fault("{}", to_text(call.bind({{"message"}})[0]).str()); }},
};

Value refuse_change(const Call& call) {
  throw Fault("a template cannot change {}, here or in transformers; keep a new one in a namespace",
              call.self.type_name());
}

Value dict_get(const Call& call) {
  const auto [key, fallback] = call.bind({{"key"}, {"default", None()}});
  const Value* found = find(call.self.entries(), key);
  return found != nullptr ? *found : fallback;
}

Value dict_values(const Call& call) {
  Values values;
  for (const auto& [key, value] : call.alone().entries()) values.push_back(value);
  return Value::list(std::move(values));
}

constexpr NamedBuiltin kDictMethods[]{
    {"get", dict_get},
    {"items", [](const Call& call) { return Value::list(item_pairs(call.alone().entries())); }},
    {"keys", [](const Call& call) { return Value::list(call.alone().iterate()->items); }},
    {"values", dict_values},
    {"copy", [](const Call& call) { return call.alone(); }},
    {"update", refuse_change},
    {"pop", refuse_change},
    {"setdefault", refuse_change},
};

Value list_index(const Call& call) {
  const Values& items = call.self.if_list()->items;
  const auto found = std::ranges::find_if(
      items, [wanted = call.only_argument()](const Value& item) { return item == wanted; });
  if (found == items.end()) throw Fault("the value is not in the list");
  return int64_t{found - items.begin()};
}

Value list_count(const Call& call) {
  const Values& items = call.self.if_list()->items;
  return int64_t{std::count(items.begin(), items.end(), call.only_argument())};
}

constexpr NamedBuiltin kListMethods[]{
    {"index", list_index},
    {"count", list_count},
    {"copy", [](const Call& call) { return call.alone(); }},
    {"append", refuse_change},
    {"extend", refuse_change},
    {"insert", refuse_change},
    {"pop", refuse_change},
    {"remove", refuse_change},
    {"sort", refuse_change},
};

Value loop_cycle(const Call& call) {
  if (call.positional.empty()) throw Fault("there is nothing to cycle through");
  return call.positional[call.self.if_loop()->index % std::ssize(call.positional)];
}

}  // namespace

Value Call::run(Builtin builtin) const {
  spend(self.breadth());
  for (const Value& argument : positional) spend(argument.breadth());
  Value result = builtin(*this);
  spend(result.breadth());
  return result;
}

void Call::bind_into(std::span<const Parameter> parameters, std::span<Value> bound) const {
  if (positional.size() > parameters.size()) throw Fault("there are too many arguments");
  std::ranges::copy(positional, bound.begin());
  const std::span<const Parameter> open = parameters.subspan(positional.size());
  for (const auto& [name, value] : named) {
    if (std::ranges::find(open, name.str(), &Parameter::name) == open.end())
      throw Fault("the argument '{}' is unknown or repeated", name.str());
  }
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const auto given =
        std::ranges::find_if(named, [&](auto& entry) { return entry.first.str() == parameter.name; });
    if (given == named.end() && !parameter.fallback)
      throw Fault("the argument '{}' is missing", parameter.name);
    bound[i] = given != named.end() ? given->second : *parameter.fallback;
  }
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->builtin;
}

Builtin find_function(std::string_view name) { return find_builtin(kFunctions, name); }

Builtin find_method(const Value& object, std::string_view name) {
  if (object.if_dict() != nullptr) return find_builtin(kDictMethods, name);
  if (object.if_text() != nullptr) return find_string_method(name);
  if (object.if_list() != nullptr) return find_builtin(kListMethods, name);
  return object.if_loop() != nullptr && name == "cycle" ? loop_cycle : nullptr;
}

void reject_unknown(std::string_view kind, std::string_view name) {
  throw Fault("the {} '{}' is not supported", kind, name);
}

Values item_pairs(const Entries& entries) {
  Values pairs;
  for (const auto& [key, value] : entries) pairs.push_back(Value::list({key, value}, ListKind::kTuple));
  return pairs;
}

}  // namespace peftrun::jinja
