#include "config/dialects/trl/trl_data.hpp"

#include <fmt/format.h>

#include "config/dialects/dataset_entry.hpp"

namespace peftrun::config {
namespace {

void translate_name(Keys& keys, const Value& name, bool evaluates, Translation& out) {
  const std::string subset = keys.text_or("dataset_config dataset_config_name", "");
  const auto source = [&](const char* key, const char* split) {
    return make_source(name.text(), subset, keys.text_or(key, split));
  };
  out.set("data.train", source("dataset_train_split", "train"), name);
  if (evaluates) out.set("data.eval", source("dataset_test_split", "test"), name);
}

// An entry's `columns` are all that the trainer sees of a row, so their format comes before any other.
OrderedJson preferred_columns(const Entry& kept) {
  OrderedJson columns = OrderedJson::object();
  for (const std::string& name : texts_of(kept)) {
    if (is_listed(name, "input_ids messages conversations completion text")) columns[name] = name;
  }
  return columns;
}

// TRL reads none of these beside a conversation or a pair, though peftrun would.
constexpr std::array kUnreadFields{"*", "system", "history", "documents", "functions"};

// `mixture` holds the list and its test_split_size.
void translate_list(Keys& mixture, const Value& list, Translation& out) {
  const std::vector<Value> items = items_of(list);
  OrderedJson sources = OrderedJson::array();
  std::vector<std::string> left_out{"tools", "chat_template_kwargs"};  // By every entry's `columns`.
  for (const Value& item : items) {
    Keys entry = mixture.inside(item);
    OrderedJson extra;
    const Entry kept = entry.take("columns");
    const std::vector<std::string> names = texts_of(kept);
    std::erase_if(left_out,
                  [&](const std::string& name) { return !kept || std::ranges::count(names, name) > 0; });
    const OrderedJson columns = preferred_columns(kept);
    if (!columns.empty() && !out.settings.contains("data.columns")) extra["columns"] = columns;
    if (const double weight = entry.take_or("weight", positive(), 1.0); weight != 1)
      extra["fraction"] = weight;
    if (items.size() == 1) entry.pass_over("fraction");
    for (const OrderedJson& source : dataset_sources(entry, extra)) sources.push_back(source);
    entry.finish(
        {{"fraction", "a share of the mixture needs each set's size, so slice them: `split: train[:1000]`"}});
  }
  out.set("data.train", sources, list);
  std::vector<std::string> unread(kUnreadFields.begin(), kUnreadFields.end());
  unread.insert(unread.end(), left_out.begin(), left_out.end());
  out.set_default("data.ignore", unread);
  if (const Entry size = mixture.take("test_split_size")) out.set("data.eval", held_out(size), *size);
}

// A map from each data set to the share of its first rows that is trained on.
void translate_mixer(Keys& keys, const Value& mixer, bool evaluates, Translation& out) {
  const std::vector<Node>& sets = mixer.node().children;
  if (!mixer.node().is_map())
    mixer.fail("give a map from each data set to its share, such as {owner/name: 1.0}");
  const Entry given_subsets = keys.take("dataset_configs");
  const std::vector<std::string> subsets = texts_of(given_subsets);
  if (!subsets.empty() && subsets.size() != sets.size())
    given_subsets->fail("give one for each data set in dataset_mixer");
  const Entry given_splits = keys.take("dataset_splits");
  const std::vector<std::string> splits =
      given_splits ? texts_of(given_splits) : std::vector<std::string>{"train", "test"};

  OrderedJson train = OrderedJson::array();
  OrderedJson eval = OrderedJson::array();
  for (size_t i = 0; i < sets.size(); ++i) {
    const double share = read_as(non_negative(), mixer.child(sets[i], ""));
    const std::string slice = share < 1 ? fmt::format("[:{:.15g}%]", 100 * share) : "";
    const std::string subset = subsets.empty() ? "" : subsets[i];
    for (const std::string& split : splits) {
      if (split.find("train") != std::string::npos) {
        if (share > 0) train.push_back(make_source(sets[i].name, subset, split + slice));
        if (share > 1) train.back()["fraction"] = share;
      } else if (split.find("test") != std::string::npos) {
        eval.push_back(make_source(sets[i].name, subset, split));
      } else {
        given_splits->fail(fmt::format("'{}' has neither train nor test in its name; remove it", split));
      }
    }
  }
  out.set("data.train", train, mixer);
  if (evaluates) out.set("data.eval", eval, mixer);
}

}  // namespace

void translate_trl_data(Keys& keys, bool evaluates, Translation& out) {
  out.set_default("data.ignore", kUnreadFields);
  if (const Entry list = keys.take("datasets"); list && !is_off(list->node())) {
    translate_list(keys, *list, out);
  } else if (const Entry name = keys.take("dataset_name")) {
    translate_name(keys, *name, evaluates, out);
  } else if (const Entry given = keys.take("dataset_mixture")) {
    Keys mixture = keys.inside(*given);
    translate_list(mixture, mixture.require("datasets"), out);
    mixture.pass_over("seed");
    mixture.finish();
  } else if (const Entry mixer = keys.take("dataset_mixer")) {
    translate_mixer(keys, *mixer, evaluates, out);
  }
  keys.pass_over(
      "dataset_name dataset_config dataset_config_name dataset_train_split dataset_test_split "
      "dataset_mixture dataset_mixer dataset_splits dataset_configs test_split_size dataset_streaming "
      "streaming");
}

}  // namespace peftrun::config
