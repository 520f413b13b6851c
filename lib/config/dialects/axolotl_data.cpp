#include "config/dialects/axolotl_data.hpp"

#include "config/dialects/axolotl_prompts.hpp"
#include "config/dialects/axolotl_templates.hpp"
#include "config/dialects/dataset_entry.hpp"

namespace peftrun::config {
namespace {

constexpr Lacking kEntryLacking{
    "roles_to_train=assistant|gpt train_on_eos=turn train_on_eot=turn field_thinking=reasoning_content "
    "template_thinking_key=reasoning_content field_system=system field_human=human field_model=gpt weight=1 "
    "message_field_training* split_thinking input_transform input_format logprobs_field"};

void translate_tokenizer(Keys& keys, Translation& out) {
  out.copy("tokenizer.path", keys.take("tokenizer_config"));
  out.copy("tokenizer.template_args", keys.take("chat_template_kwargs"));
  translate_axolotl_template(keys, out);
  Entry cause = keys.take("tokens");
  std::vector<std::string> tokens = texts_of(cause);
  if (const Entry given = keys.take("special_tokens")) {
    Keys special = keys.inside(*given);
    out.copy("tokenizer.bos_token", special.take("bos_token"));
    out.copy("tokenizer.eos_token", special.take("eos_token"));
    for (std::string& token : texts_of(special.take("additional_special_tokens")))
      tokens.push_back(std::move(token));
    special.pass_over("pad_token unk_token");
    special.finish();
    if (!cause) cause = given;
  }
  if (!tokens.empty()) out.set("tokenizer.add_tokens", tokens, *cause);
}

OrderedJson read_datasets(Keys& keys, const Value& list, Objective objective, Translation& out) {
  OrderedJson sources = OrderedJson::array();
  for (const Value& item : items_of(list)) {
    Keys entry = keys.inside(item);
    translate_axolotl_template(entry, out);
    const Entry type = entry.peek("type");
    if (type && type->node().text == "sharegpt" && !out.settings.contains("tokenizer.chat_template"))
      refuse(*type,
             "alone it means Vicuna's prompt, so add `conversation: chatml`, or give `type: chat_template`");
    OrderedJson rows = objective == Objective::kDpo ? axolotl_dpo_rows(entry) : axolotl_sft_rows(entry);
    // A shard is a random one.
    if (const int64_t shards = entry.take_or("shards", integer(1), int64_t{1}); shards > 1)
      rows["fraction"] = 1 / static_cast<double>(shards);
    for (const OrderedJson& source : dataset_sources(entry, rows)) sources.push_back(source);
    entry.pass_over("ds_type trust_remote_code shards_idx preprocess_shards strict");
    entry.finish({kEntryLacking});
  }
  return sources;
}

void translate_long_rows(Keys& keys, const OrderedJson& sources, Translation& out) {
  out.copy("data.max_length", keys.take("sequence_len"));
  const bool has_text =
      std::ranges::any_of(sources, [](const OrderedJson& source) { return source["format"] == "text"; });
  out.set_default("data.too_long", has_text ? "auto" : "drop");
  if (has_text)
    out.notices.emplace_back("a text longer than sequence_len is truncated, not cut into several rows");
  const Entry strategy = keys.take("excess_length_strategy");
  if (strategy && !is_listed(strategy->text(), "drop truncate")) refuse(*strategy, "give drop or truncate");
  if (strategy && strategy->text() == "truncate") out.copy("data.too_long", strategy);
}

}  // namespace

bool translate_axolotl_data(Keys& keys, Objective objective, Translation& out) {
  translate_tokenizer(keys, out);
  const Entry train = keys.take("datasets");
  const OrderedJson sources = train ? read_datasets(keys, *train, objective, out) : OrderedJson::array();
  if (train) out.set("data.train", sources, *train);
  translate_long_rows(keys, sources, out);

  const Entry size = keys.take("val_set_size");
  if (!held_out(size).is_null()) out.set("data.eval", held_out(size), *size);
  if (const Entry test = keys.take("test_datasets"); test && !is_off(test->node())) {
    if (out.settings.contains("data.eval")) test->fail("val_set_size is set too; keep one");
    out.set("data.eval", read_datasets(keys, *test, objective, out), *test);
  }

  if (const Entry inputs = keys.take_if_on("train_on_inputs"); inputs && objective == Objective::kSft) {
    out.set("data.train_on", "messages", *inputs);
  } else {
    keys.pass_over(inputs);
  }
  if (const Entry in_order = keys.take_if_on("curriculum_sampling"))
    out.set("data.shuffle", false, *in_order);
  return out.settings.contains("data.eval");
}

}  // namespace peftrun::config
