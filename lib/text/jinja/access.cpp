// Attributes, items and slices.
#include <algorithm>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun::jinja {
namespace {

Value loop_attribute(const Loop& loop, const Value& name) {
  const std::string_view wanted = name.str();
  const int64_t length = std::ssize(loop.list->items);
  const int64_t index = loop.index;
  if (wanted == "index0") return index;
  if (wanted == "index") return index + 1;
  if (wanted == "first") return index == 0;
  if (wanted == "last") return index + 1 == length;
  if (wanted == "length") return length;
  if (wanted == "revindex") return length - index;
  if (wanted == "revindex0") return length - index - 1;
  if (wanted == "previtem" && index > 0) return loop.list->items[index - 1];
  if (wanted == "nextitem" && index + 1 < length) return loop.list->items[index + 1];
  if (wanted == "depth" || wanted == "depth0") return wanted == "depth" ? 1 : 0;
  return Value::undefined(name);
}

const Value* find_entry(const Value& object, const Value& key) {
  if (object.if_dict() != nullptr) return find(object.entries(), key);
  return object.if_namespace() != nullptr ? find(*object.if_namespace(), key) : nullptr;
}

// The indices that a slice takes from `length` items.
struct Indices {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;

  Indices(int64_t length, const Value& start, const Value& stop, const Value& stride) {
    if (!stride.is_none()) step = std::clamp(stride.integer(), -length - 1, length + 1);
    if (step == 0) throw Fault("the step of a slice is zero");
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = length + lowest;
    const auto bound = [&](const Value& given, int64_t fallback) {
      if (given.is_none()) return fallback;
      return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
    };
    first = bound(start, step > 0 ? lowest : highest);
    const int64_t distance = bound(stop, step > 0 ? highest : lowest) - first;
    count = std::max<int64_t>(0, (distance + step + (step > 0 ? -1 : 1)) / step);
  }

  size_t operator[](int64_t i) const { return static_cast<size_t>(first + i * step); }
};

Value slice_text(const MarkedText& text, const Value& start, const Value& stop, const Value& step) {
  const std::vector<size_t> starts = character_starts(text.str());
  const Indices taken(std::ssize(starts) - 1, start, stop, step);
  if (taken.step == 1) return text.part(starts[taken[0]], starts[taken[taken.count]]);
  MarkedText result;
  for (int64_t i = 0; i < taken.count; ++i) result.append(text.part(starts[taken[i]], starts[taken[i] + 1]));
  return std::move(result).as_markup(text.is_markup());
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  if (object.is_undefined()) object.reject(fmt::format("something with the attribute '{}'", name.str()));
  if (const Builtin method = find_method(object, name.str())) return Value::function({method, object});
  if (const Loop* loop = object.if_loop()) return loop_attribute(*loop, name);
  const Value* entry = find_entry(object, name);
  return entry != nullptr ? *entry : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  if (const Value* entry = find_entry(object, key)) return *entry;
  if (key.if_text() != nullptr) return get_attribute(object, key);
  if (object.is_undefined()) object.reject("a list or a dict");
  if (!key.is_integer() || (object.if_list() == nullptr && object.if_text() == nullptr)) return {};
  const int64_t length = object.length();
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return Value::undefined(fmt::format("[{}]", key.integer()));
  if (const List* list = object.if_list()) return list->items[index];
  return slice_text(object.text(), index, index + 1, None());
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (const MarkedText* text = object.if_text()) return slice_text(*text, start, stop, step);
  const List* list = object.if_list();
  if (list == nullptr) object.reject("a list or a string to slice");
  const Indices taken(std::ssize(list->items), start, stop, step);
  Values items;
  items.reserve(taken.count);
  for (int64_t i = 0; i < taken.count; ++i) items.push_back(list->items[taken[i]]);
  return Value::list(std::move(items), list->kind);
}

}  // namespace peftrun::jinja
