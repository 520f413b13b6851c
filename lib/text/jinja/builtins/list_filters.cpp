#include <algorithm>
#include <set>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun::jinja {
namespace {

Values items_of(const Value& value) { return value.iterate()->items; }

Value iterator(Values items) { return Value::list(std::move(items), ListKind::kIterator); }

// `path` is none for the item itself, an index, or names and indices with dots between them.
Value follow(Value item, const Value& path) {
  if (path.is_none()) return item;
  if (path.if_text() == nullptr) return get_item(item, path);
  for (const MarkedText& part : split(path.text(), ".", -1, Side::kLeft)) {
    const std::string& name = part.str();
    const bool is_index =
        !name.empty() && name.size() < 10 && name.find_first_not_of("0123456789") == std::string::npos;
    item = get_item(item, is_index ? Value(std::stoi(name)) : Value(name));
  }
  return item;
}

// Each item, after what it is compared by.
Entries keyed(const Values& items, const Value& path, const Value& case_sensitive) {
  Entries pairs;
  for (const Value& item : items) {
    Value key = follow(item, path);
    spend(key.weight());
    if (!case_sensitive.is_true() && key.if_text() != nullptr) key = recase(key.text(), Case::kLower);
    pairs.emplace_back(std::move(key), item);
  }
  return pairs;
}

Values sorted(Entries pairs, bool reverse) {
  std::ranges::stable_sort(pairs, [&](const auto& a, const auto& b) {
    return a.first != b.first && (reverse ? b.first.compare(a.first) : a.first.compare(b.first)) < 0;
  });
  Values items;
  for (auto& [key, item] : pairs) items.push_back(std::move(item));
  return items;
}

Value sort(const Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None()}});
  Values items = items_of(call.self);
  Values paths{path};
  if (path.if_text() != nullptr) {
    const std::vector<MarkedText> parts = split(path.text(), ",", -1, Side::kLeft);
    paths.assign(parts.rbegin(), parts.rend());  // The sort is stable, so the weakest key goes first.
  }
  for (const Value& each : paths) items = sorted(keyed(items, each, case_sensitive), reverse.is_true());
  return Value::list(std::move(items));
}

Value sort_dict(const Call& call) {
  const auto [case_sensitive, by, reverse] =
      call.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.str() != "key" && by.str() != "value") throw Fault("a dict is sorted by 'key' or by 'value'");
  const Values pairs = item_pairs(call.self.entries());
  return Value::list(sorted(keyed(pairs, by.str() == "key" ? 0 : 1, case_sensitive), reverse.is_true()));
}

Entries keyed_by_arguments(const Call& call) {
  const auto [case_sensitive, path] = call.bind({{"case_sensitive", false}, {"attribute", None()}});
  return keyed(items_of(call.self), path, case_sensitive);
}

template <bool kLargest>
Value extreme(const Call& call) {
  const Values items = sorted(keyed_by_arguments(call), kLargest);
  return items.empty() ? Value() : items.front();
}

Value unique(const Call& call) {
  std::set<std::string> seen;
  Values items;
  for (const auto& [key, item] : keyed_by_arguments(call)) {
    // 1, 1.0 and true are one key.
    const bool is_small = key.is_number() && std::abs(key.number()) < 0x1p53;
    const Value plain = key.if_text() != nullptr ? Value(key.str()) : key;  // So are Markup and its text.
    if (seen.insert(to_repr(is_small ? Value(key.number()) : plain).str()).second) items.push_back(item);
  }
  return iterator(std::move(items));
}

Value join(const Call& call) {
  const auto [separator, path] = call.bind({{"d", ""}, {"attribute", None()}});
  const std::shared_ptr<const List> list = call.self.iterate();
  MarkedText joined;
  for (const Value& item : list->items) {
    if (&item != &list->items.front()) print(separator, joined);
    print(follow(item, path), joined);
  }
  return joined;
}

Value sum(const Call& call) {
  auto [path, total] = call.bind({{"attribute", None()}, {"start", 0}});
  for (const Value& item : items_of(call.self)) {
    total = apply(Operator::kAdd, total, follow(item, path));
    spend(total.breadth());
  }
  return total;
}

// The filter or test that the argument at `index` names, with the arguments after it.
Value run_named(const Call& call, size_t index, const Value& item, std::string_view kind) {
  const std::string& name = call.positional[index].str();
  const Builtin builtin = kind == "test" ? find_test(name) : find_filter(name);
  if (builtin == nullptr) reject_unknown(kind, name);
  const Deeper level(call.context.depth, kMaxRenderDepth);  // `map` may name itself.
  const auto first = call.positional.begin() + static_cast<int64_t>(index) + 1;
  Call inner{call.context, item, {first, call.positional.end()}, call.named};
  inner.held.set(bytes_of(inner.positional) + bytes_of(inner.named));
  spend(inner.named.size());
  return inner.run(builtin);
}

Value map(const Call& call) {
  Values items = call.self.is_true() ? items_of(call.self) : Values();
  const Held held(bytes_of(items));
  for (Value& item : items) {
    if (!call.positional.empty()) {
      item = run_named(call, 0, item, "filter");
      continue;
    }
    const auto [path, fallback] = call.bind({{"attribute"}, {"default", None()}});
    item = follow(item, path);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  }
  return iterator(std::move(items));
}

template <bool kKeeps, bool kByAttribute>
Value choose(const Call& call) {
  if (kByAttribute && call.positional.empty()) throw Fault("the attribute's name is missing");
  const size_t test = kByAttribute ? 1 : 0;
  Values items = call.self.is_true() ? items_of(call.self) : Values();
  std::erase_if(items, [&](const Value& item) {
    Value verdict = kByAttribute ? follow(item, call.positional[0]) : item;
    if (call.positional.size() > test) verdict = run_named(call, test, verdict, "test");
    return verdict.is_true() != kKeeps;
  });
  return iterator(std::move(items));
}

template <bool kFirst>
Value end_item(const Call& call) {
  const std::shared_ptr<const List> list = call.alone().iterate();
  if (list->items.empty()) return {};
  if (!kFirst && call.self.if_text() != nullptr) return get_item(call.self, -1);  // Markup stays Markup.
  return kFirst ? list->items.front() : list->items.back();
}

Value reverse(const Call& call) {
  if (call.alone().if_text() != nullptr) return get_slice(call.self, None(), None(), -1);
  Values items = items_of(call.self);
  std::ranges::reverse(items);
  const bool was_iterator =
      call.self.if_list() != nullptr && call.self.if_list()->kind == ListKind::kIterator;
  return Value::list(std::move(items), was_iterator ? ListKind::kList : ListKind::kIterator);
}

Value batch(const Call& call) {
  const auto [count, fill] = call.bind({{"linecount"}, {"fill_with", None()}});
  const int64_t size = count.integer();
  if (size < 1 || size > kMaxRange) throw Fault("a batch has from 1 to {} items", kMaxRange);
  Values items = items_of(call.self);
  while (!fill.is_none() && std::ssize(items) % size != 0) items.push_back(fill);
  Values batches;
  for (int64_t at = 0; at < std::ssize(items); at += size)
    batches.push_back(
        Value::list({items.begin() + at, items.begin() + std::min(at + size, std::ssize(items))}));
  return iterator(std::move(batches));
}

Value length(const Call& call) { return call.alone().length(); }

constexpr NamedBuiltin kListFilters[]{
    {"length", length},
    {"count", length},
    {"list", [](const Call& call) { return Value::list(items_of(call.alone())); }},
    {"items",
     [](const Call& call) {
       return iterator(call.alone().is_undefined() ? Values() : item_pairs(call.self.entries()));
     }},
    {"first", end_item<true>},
    {"last", end_item<false>},
    {"reverse", reverse},
    {"join", join},
    {"map", map},
    {"select", choose<true, false>},
    {"reject", choose<false, false>},
    {"selectattr", choose<true, true>},
    {"rejectattr", choose<false, true>},
    {"sort", sort},
    {"dictsort", sort_dict},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

Builtin find_list_filter(std::string_view name) { return find_builtin(kListFilters, name); }

}  // namespace peftrun::jinja
