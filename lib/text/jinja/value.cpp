#include "text/jinja/value.hpp"

#include <algorithm>

#include "text/jinja/strings.hpp"

namespace peftrun::jinja {

void Extent::add(const Value& member) {
  weight += member.weight();
  depth = std::max(depth, member.depth() + 1);
  if (weight > kMaxItems) throw Fault("the template makes a value of more than {} items", kMaxItems);
  if (depth > kMaxNesting) throw Fault("the template makes a value more than {} levels deep", kMaxNesting);
}

Value Value::list(Values items, ListKind kind) {
  Extent extent;
  for (const Value& item : items) extent.add(item);
  Held held(kOverheadBytes + bytes_of(items));
  spend(2 + items.size());
  Value value;
  value.data_ = std::make_shared<const List>(List{std::move(items), kind, extent, std::move(held)});
  return value;
}

Value Value::dict(Entries entries) {
  Extent extent;
  for (const auto& [key, item] : entries) {
    extent.add(key);
    extent.add(item);
  }
  Held held(kOverheadBytes + bytes_of(entries));
  spend(2 + entries.size());
  Value value;
  value.data_ = std::make_shared<const Dict>(Dict{std::move(entries), extent, std::move(held)});
  return value;
}

Value Value::function(Function function) {
  Extent().add(function.self);
  Value value;
  value.data_ = std::make_shared<const Function>(std::move(function));
  return value;
}

Value Value::name_space(Entries* entries) {
  Value value;
  value.data_ = entries;
  return value;
}

Value Value::borrowed() const {
  if (if_text() == nullptr) return *this;
  Value value;
  value.data_ = std::shared_ptr<const MarkedText>(std::shared_ptr<void>(), if_text());
  return value;
}

Value Value::undefined(const Value& name) {
  const auto* text = std::get_if<std::shared_ptr<const MarkedText>>(&name.data_);
  return Undefined{text != nullptr ? *text : nullptr};
}

Entries* Value::if_namespace() const {
  Entries* const* entries = std::get_if<Entries*>(&data_);
  return entries != nullptr ? *entries : nullptr;
}

int64_t Value::integer() const {
  if (!is_integer()) reject("a whole number");
  return is_bool() ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is_float() ? std::get<double>(data_) : static_cast<double>(integer());
}

const MarkedText& Value::text() const {
  if (if_text() == nullptr) reject("a string");
  return *if_text();
}

const Entries& Value::entries() const {
  if (if_dict() == nullptr) reject("a dict");
  return if_dict()->entries;
}

std::shared_ptr<const List> Value::iterate() const {
  if (if_list() != nullptr) return std::get<std::shared_ptr<const List>>(data_);
  Values items;
  if (const MarkedText* string = if_text()) {
    if (string->size() > kMaxItems)
      throw Fault("a text of {} bytes is too long to go through", string->size());
    const std::vector<size_t> starts = character_starts(string->str());
    for (size_t i = 0; i + 1 < starts.size(); ++i)
      items.emplace_back(string->part(starts[i], starts[i + 1]).as_markup(false));
  } else if (if_dict() != nullptr) {
    for (const auto& [key, item] : entries()) items.push_back(key);
  } else if (!is_undefined()) {
    reject("a list, a dict or a string");
  }
  return list(std::move(items)).iterate();
}

bool Value::is_true() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return number() != 0;
  if (const MarkedText* string = if_text()) return string->size() > 0;
  if (const List* members = if_list()) return members->kind == ListKind::kIterator || !members->items.empty();
  return if_dict() == nullptr || !entries().empty();
}

int64_t Value::length() const {
  if (if_text() != nullptr) return count_characters(str());
  if (if_dict() != nullptr) return std::ssize(entries());
  return std::ssize(iterate()->items);
}

std::string_view Value::type_name() const {
  if (const List* members = if_list(); members != nullptr && members->kind != ListKind::kList)
    return members->kind == ListKind::kTuple ? "a tuple" : "an iterator";
  constexpr std::string_view kNames[]{"undefined",  "none",     "a boolean",  "an integer",
                                      "a float",    "a string", "a list",     "a dict",
                                      "a function", "a loop",   "a namespace"};
  return kNames[data_.index()];
}

void Value::reject(std::string_view wanted) const {
  const auto* missing = std::get_if<Undefined>(&data_);
  if (missing != nullptr && missing->name)
    throw Fault("'{}' is undefined, where {} is needed", missing->name->str(), wanted);
  throw Fault("the value is {}, where {} is needed", type_name(), wanted);
}

size_t Value::breadth() const {
  if (const MarkedText* string = if_text())
    return 1 + string->size() / kBytesPerStep + string->marks().size();
  if (const List* members = if_list()) return 1 + members->items.size();
  return if_dict() != nullptr ? 1 + entries().size() : 1;
}

size_t Value::weight() const {
  if (const List* members = if_list()) return members->extent.weight;
  return if_dict() != nullptr ? if_dict()->extent.weight : breadth();
}

int Value::depth() const {
  if (const List* members = if_list()) return members->extent.depth;
  if (const Loop* loop = if_loop()) return loop->list->extent.depth;
  if (const Function* callable = if_function()) return callable->self.depth() + 1;
  return if_dict() != nullptr ? if_dict()->extent.depth : 0;
}

bool Value::operator==(const Value& other) const {
  spend(1);
  if (is_number() && other.is_number()) return compare(other) == 0;
  if (data_.index() != other.data_.index()) return false;
  if (if_text() != nullptr) return str().size() == other.str().size() && compare(other) == 0;
  if (const List* members = if_list())
    return members->kind == other.if_list()->kind && members->items == other.if_list()->items;
  if (if_dict() != nullptr) {
    return entries().size() == other.entries().size() &&
           std::ranges::all_of(entries(), [&](const auto& entry) {
             const Value* theirs = find(other.entries(), entry.first);
             return theirs != nullptr && *theirs == entry.second;
           });
  }
  return if_function() == other.if_function() && if_namespace() == other.if_namespace();
}

std::partial_ordering Value::compare(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() <=> other.integer();
  if (is_number()) return number() <=> other.number();
  if (if_text() != nullptr) {
    spend(std::min(str().size(), other.str().size()) / kBytesPerStep);
    return str() <=> other.str();  // UTF-8 sorts as its code points do.
  }
  if (if_list() == nullptr) reject("a number, a string or a list");
  if (other.if_list() == nullptr) other.reject("a list");
  const Values& left = if_list()->items;
  const Values& right = other.if_list()->items;
  const auto [ours, theirs] = std::ranges::mismatch(left, right, std::equal_to());
  if (ours == left.end() || theirs == right.end()) return left.size() <=> right.size();
  return ours->compare(*theirs);
}

const Value* find(const Entries& entries, const Value& key) {
  for (const auto& [name, value] : entries) {
    if (name == key) return &value;
  }
  return nullptr;
}

void put(Entries& entries, Value key, Value value) {
  if (key.if_dict() != nullptr || (key.if_list() != nullptr && key.if_list()->kind == ListKind::kList))
    key.reject("a key");
  for (auto& [name, old] : entries) {
    if (name != key) continue;
    old = std::move(value);
    return;
  }
  if (entries.size() >= kMaxKeys) throw Fault("the template makes a dict of more than {} keys", kMaxKeys);
  entries.emplace_back(std::move(key), std::move(value));
}

}  // namespace peftrun::jinja
