#include "config/dialects/axolotl/axolotl_data.hpp"

#include <filesystem>

#include "config/dialects/axolotl/axolotl_prompts.hpp"
#include "config/dialects/axolotl/axolotl_templates.hpp"
#include "config/dialects/dataset_entry.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

constexpr Lacking kEntryLacking{
    "roles_to_train=assistant|gpt train_on_eos=turn train_on_eot=turn field_thinking=reasoning_content "
    "template_thinking_key=reasoning_content field_system=system field_human=human field_model=gpt weight=1 "
    "message_field_training=train|training|trainable "
    "message_field_training_detail=train_detail|train_details|training_detail|training_details "
    "split_thinking input_transform input_format logprobs_field"};

// Returns whether axolotl would tokenize with mistral-common, which takes no template and no new tokens.
bool translate_mistral_common(Keys& keys, Translation& out) {
  Entry cause = keys.take("tokenizer_use_mistral_common");
  if (cause && !read_as(boolean(), *cause)) return false;
  for (const char* key : {"chat_template", "special_tokens", "tokens"}) {
    if (const Entry edit = keys.peek(key); cause && edit && !is_off(edit->node()))
      edit->fail("axolotl refuses it beside tokenizer_use_mistral_common; remove one of the two");
  }
  for (const char* key : {"base_model", "tokenizer_config"}) {
    const Entry name = keys.peek(key);
    if (cause || !name || lower_case(name->text()).find("magistral") == std::string::npos) continue;
    cause = name;
    out.notices.emplace_back("as in axolotl, a Magistral model implies tokenizer_use_mistral_common");
  }
  if (!cause) return false;
  out.set("tokenizer.tekken", true, *cause);
  keys.pass_over("special_tokens tokens");
  return true;
}

void translate_tokens(Keys& keys, Translation& out) {
  Entry cause = keys.take("tokens");
  std::vector<std::string> tokens = texts_of(cause);
  if (const Entry given = keys.take("special_tokens")) {
    Keys special = keys.inside(*given);
    out.copy("tokenizer.bos_token", special.take("bos_token"));
    out.copy("tokenizer.eos_token", special.take("eos_token"));
    out.copy("tokenizer.pad_token", special.take("pad_token"));
    for (std::string& token : texts_of(special.take("additional_special_tokens")))
      tokens.push_back(std::move(token));
    special.pass_over("unk_token");
    special.finish();
    if (!cause) cause = given;
  }
  if (!tokens.empty()) out.set("tokenizer.add_tokens", tokens, *cause);
}

// axolotl reads `shards` for SFT alone, and `shards_idx` only beside it.
void read_shard(Keys& entry, Trainer objective, OrderedJson& rows) {
  const Entry shards = objective == Trainer::kSft ? entry.take("shards") : std::nullopt;
  if (const int64_t count = shards ? read_as(integer(0), *shards) : 0; count > 0)
    rows["shard"] = {{"index", entry.take_or("shards_idx", integer(0, count - 1), int64_t{0})},
                     {"count", count}};
  entry.pass_over("shards shards_idx preprocess_shards");
}

// A folder or a hub data set, as against files, which are all one split.
bool has_splits(const Keys& entry) {
  const Entry path = entry.peek("path");
  if (!path || entry.peek("data_files data_dir")) return false;
  std::error_code absent;
  const std::filesystem::path name = path->text();
  const bool names_files = std::filesystem::exists(name, absent) ||
                           path->text().find('*') != std::string::npos ||
                           is_listed(name.extension().string(), ".json* .ndjson .csv .tsv .txt .parquet .gz");
  return std::filesystem::is_directory(name, absent) || !names_files;
}

OrderedJson read_datasets(Keys& keys, const Value& list, Trainer objective, AxolotlTemplates& templates) {
  OrderedJson sources = OrderedJson::array();
  for (const Value& item : items_of(list)) {
    Keys entry = keys.inside(item);
    if (objective != Trainer::kOrpo) templates.read_entry(entry);  // That one's type has the file's.
    OrderedJson rows = axolotl_rows(entry, objective);
    read_shard(entry, objective, rows);
    // Our own default for evaluation would prefer `validation`.
    if (list.key() == "test_datasets" && objective == Trainer::kSft && !entry.peek("split train_on_split") &&
        has_splits(entry))
      rows["split"] = "test";
    for (const OrderedJson& source : dataset_sources(entry, rows)) sources.push_back(source);
    entry.pass_over("chat_template chat_template_jinja ds_type trust_remote_code strict temperature");
    entry.finish({kEntryLacking});
  }
  return sources;
}

// The `completion` type cuts a long text into examples before excess_length_strategy sees any.
void translate_long_rows(Keys& keys, const OrderedJson& sources, Translation& out) {
  out.copy("data.max_length", keys.take("sequence_len"));
  const auto count = [&](const char* format) {
    return std::ranges::count_if(sources,
                                 [&](const OrderedJson& source) { return source["format"] == format; });
  };
  const bool has_text = count("text") > 0;
  out.set_default("data.too_long", has_text ? "auto" : "drop");
  const Entry strategy = keys.take("excess_length_strategy");
  if (strategy && !is_listed(strategy->text(), "drop truncate")) refuse(*strategy, "give drop or truncate");
  if (strategy && strategy->text() == "truncate") {
    if (!has_text) return out.copy("data.too_long", strategy);
    if (count("text") < std::ssize(sources)) {
      strategy->fail(
          "axolotl splits long `completion` texts and truncates the other rows, but a run here has one rule; "
          "remove it to drop those others, and pass data.too_long=truncate if all may be truncated");
    }
  }
  if (has_text && count("tokens") > 0)
    out.notices.emplace_back("long tokenized rows are split as the texts are, where axolotl drops them");
}

// Only its SFT can keep the order, and several data sets are shuffled together before they are read in order.
void translate_order(Keys& keys, Trainer objective, const Entry& train, Translation& out) {
  const Entry in_order = keys.take_if_on("curriculum_sampling");
  if (!in_order) return;
  const bool is_merged = train && items_of(*train).size() > 1 && !keys.peek_null("shuffle_merged_datasets") &&
                         keys.flag("shuffle_merged_datasets", true);
  if (objective != Trainer::kSft || is_merged) return keys.pass_over(in_order);
  out.set("data.shuffle", false, *in_order);
}

}  // namespace

bool translate_axolotl_data(Keys& keys, Trainer objective, Translation& out) {
  const bool is_tekken = translate_mistral_common(keys, out);
  out.copy("tokenizer.path", keys.take("tokenizer_config"));
  if (objective == Trainer::kSft) out.copy("tokenizer.template_args", keys.take("chat_template_kwargs"));
  keys.pass_over("chat_template_kwargs");
  if (!is_tekken) translate_tokens(keys, out);
  AxolotlTemplates templates(keys, is_tekken, out);
  const Entry train = keys.take("datasets");
  OrderedJson sources = train ? read_datasets(keys, *train, objective, templates) : OrderedJson::array();
  if (train) out.set("data.train", sources, *train);

  const Entry size = keys.take("val_set_size");
  if (!held_out(size).is_null()) out.set("data.eval", held_out(size), *size);
  if (const Entry test = keys.take("test_datasets"); test && !is_off(test->node())) {
    if (out.settings.contains("data.eval")) test->fail("val_set_size is set too; keep one");
    const OrderedJson held = read_datasets(keys, *test, objective, templates);
    out.set("data.eval", held, *test);
    sources.insert(sources.end(), held.begin(), held.end());
  }
  if (const Entry unique = keys.take_if_on("dataset_exact_deduplication")) {
    out.set("data.drop_duplicates", true, *unique);
    if (keys.peek("test_datasets"))
      out.notices.emplace_back("rows that are also in test_datasets are not trained on, unlike in axolotl");
  }
  if (objective == Trainer::kGrpo) {
    out.set_default("data.max_length", "none");  // It neither drops nor cuts a prompt.
    keys.pass_over("sequence_len excess_length_strategy");
  } else {
    translate_long_rows(keys, sources, out);
  }
  // A type reads its own fields and no others. data.ignore spares those that `columns` or `compose` names.
  out.set_default("data.ignore",
                  objective != Trainer::kSft
                      ? OrderedJson::array({"*", "system"})
                      : OrderedJson::array({"*", "documents", "functions", "chat_template_kwargs"}));

  if (const Entry inputs = keys.take_if_on("train_on_inputs"); inputs && objective == Trainer::kSft) {
    out.set("data.train_on", "messages", *inputs);
  } else {
    keys.pass_over(inputs);
  }
  translate_order(keys, objective, train, out);
  return out.settings.contains("data.eval");
}

}  // namespace peftrun::config
