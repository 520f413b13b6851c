// What becomes of axolotl's and TRL's keys. tests/e2e/test_dialects.py runs such files.
#include "config/dialects/dialects.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <regex>

#include "config/load.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/train.hpp"
#include "core/error.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/strings.hpp"
#include "tests/refusal.hpp"
#include "tests/unit/config/foreign_files.hpp"

namespace peftrun {
namespace {

TEST_CASE("TRL's keys become ours, in old and new spellings") {
  check_settings(
      kTrl,
      {{"load_in_4bit: true", R"("model.quantization": "nf4", "model.double_quant": false)"},
       {"load_in_4bit: true\nbnb_4bit_quant_type: fp4\nuse_bnb_nested_quant: true",
        R"("model.quantization": "fp4", "model.double_quant": true)"},
       {"load_in_8bit: true\nload_in_4bit: false\nbnb_4bit_quant_type: fp4",
        R"("model.quantization": "int8")"},
       {"torch_dtype: float16", R"("model.dtype": "bfloat16")"},
       {"fp16: true", R"("model.dtype": "float16")"},
       {"bf16: false", R"("model.dtype": "float32")"},
       {"bf16: false\ntorch_dtype: float16", R"("model.dtype": "float16")"},
       {"bf16: false\nmodel_init_kwargs: {dtype: auto}", R"("model.dtype": "auto")"},
       {"use_dora: true\nuse_rslora: true\nlora_r: 4\nlora_alpha: 6\nlora_modules_to_save: lm_head",
        R"("adapter.type": "dora", "adapter.rslora": true, "adapter.rank": 4, "adapter.alpha": 6,
           "adapter.modules_to_save": ["lm_head"])"},
       {"lora_target_modules: q_proj", R"("adapter.targets": ["q_proj"])"},
       {"lora_target_modules: ['.*q_proj']", R"("adapter.targets": ".*q_proj")"},
       {"pad_token: <p>", R"("tokenizer.pad_token": "<p>")"},
       {"max_seq_length: 77", R"("data.max_length": 77)"},
       {"max_length: 77\nmax_seq_length:\nlearning_rate: ~\nlora_r: ''",
        R"("data.max_length": 77, "train.learning_rate": 2e-5, "adapter.rank": 16)"},
       {"", R"("data.max_length": 1024, "data.too_long": "truncate")"},
       {"max_length: null", R"("data.max_length": "none")"},
       {"max_length:\nbeta: 0.1", R"("data.max_length": "none", "data.format": "preference")"},
       {"max_length: null\nmax_seq_length: 77", R"("data.max_length": 77)"},
       {"max_seq_length: null", R"("data.max_length": 1024)"},
       {"max_length: 77", R"("data.max_length": "none")", {"max_length=null"}},
       {"max_length: 77", R"("data.max_length": 1024)", {"max_length="}},
       {"packing: true\ndataset_kwargs: {skip_prepare_dataset: true}",
        R"("data.max_length": "none", "train.batch_tokens": null)"},
       {"packing: true\npacking_strategy: bfd_split", R"("data.too_long": "split")"},
       {"max_grad_norm: null", R"("train.max_grad_norm": 0)"},
       {"", R"("data.ignore": ["*", "system", "history", "documents", "functions"])"},
       {"datasets: [{path: a, columns: [messages]}, {path: b, columns: [messages, tools]}]",
        R"("data.ignore": ["*", "system", "history", "documents", "functions", "chat_template_kwargs"])"},
       {"", R"("data.reasoning": "drop", "data.ignore": ["*"])", {"data.reasoning=drop", "data.ignore='*'"}},
       {"assistant_only_loss: true", R"("data.train_on": "responses")"},
       {"completion_only_loss: false", R"("data.train_on": "all")"},
       {"warmup_ratio: 0.1\nwarmup_steps: 0", R"("train.warmup": "10%")"},
       {"warmup_steps: 0.1", R"("train.warmup": "10%")"},
       {"warmup_ratio: 0.1\nwarmup_steps: 7", R"("train.warmup": 7)"},
       {"lr_scheduler_type: constant\nwarmup_steps: 7", R"("train.schedule": "constant", "train.warmup": 0)"},
       {"lr_scheduler_type: constant_with_warmup\nwarmup_steps: 7", R"("train.warmup": 7)"},
       {"lr_scheduler_type: cosine_with_min_lr\nlearning_rate: 1e-3\nlr_scheduler_kwargs: {min_lr: 5e-4}",
        R"("train.schedule": "cosine", "train.min_rate_ratio": 0.5)"},
       {"max_steps: -1\nnum_train_epochs: 0.5", R"("train.max_steps": null, "train.epochs": 0.5)"},
       {"adam_beta2: 0.95", R"("train.adam_betas": [0.9, 0.95])"},
       {"eval_strategy: no\neval_steps: 5\ndo_eval: true", R"("data.eval": null, "train.eval_every": null)"},
       {"evaluation_strategy: epoch\ndataset_config: s",
        R"("data.eval": [{"path": "d", "subset": "s", "split": "test"}], "train.eval_every": "1epoch")"},
       {"eval_strategy: steps\nlogging_steps: 25", R"("train.eval_every": 25)"},
       {"eval_strategy: steps\neval_steps: 0.25\nsave_steps: 0.5\nmax_steps: 10\nsave_total_limit: 3",
        R"("train.eval_every": 3, "output.save_every": 5, "output.keep": 3)"},
       {"save_steps: 0.5", R"("output.save_every": "1.5epoch")"},
       {"datasets: [{path: json, data_files: {train: [a.jsonl, b.jsonl]}}, {path: o/n, data_files: x.csv}]\n"
        "test_split_size: 0.1",
        R"("data.train": ["a.jsonl", "b.jsonl", {"path": "o/n", "files": ["x.csv"]}], "data.eval": 0.1)"},
       {"beta: 0.3\nloss_type: [ipo]\nlora_dropout: 0.1",
        R"("train.objective": "dpo", "dpo.beta": 0.3, "dpo.loss": "ipo", "adapter.dropout": 0)"},
       {"label_smoothing: 0.1", R"("train.objective": "dpo", "dpo.label_smoothing": 0)"}});
}

TEST_CASE("a TRL file's objective follows an override, its keys, or its name") {
  CHECK(load_foreign(kTrl).train->objective == "sft");
  CHECK(load_foreign(kTrl, {}, "my_dpo.yaml").train->objective == "dpo");
  CHECK(load_foreign(std::string(kTrl) + "packing: true", {}, "before_dpo.yaml").train->objective == "sft");
  CHECK(load_foreign(kTrl, {"train.objective=dpo"}).train->learning_rate == 1e-6);
  check_errors(kTrl, {{"", "it is for reward training"}, {"", "no error", {"train.objective=sft"}}},
               "reward.yaml");
}

TEST_CASE("the handbook's earlier recipes keep their scripts' defaults") {
  check_settings(
      kMixer,
      {{"dataset_splits: [train_sft, test_sft]\ndo_eval: true",
        R"("data.train": [{"path": "a/b", "split": "train_sft"}, {"path": "c/d", "split": "train_sft[:25%]"}],
           "data.eval": [{"path": "a/b", "split": "test_sft"}, {"path": "c/d", "split": "test_sft"}],
           "data.empty_system": true, "tokenizer.chat_template": "default or zephyr", "model.dtype": "float32",
           "data.too_long": "split", "train.batch_tokens": 8192, "train.learning_rate": 5e-5)"},
       {"label_smoothing: 0.1\noptim: paged_adamw_32bit\nauto_insert_empty_system_msg: false",
        R"("dpo.label_smoothing": 0.1, "train.batch_size": 8, "data.empty_system": false)"}});
  check_errors(kMixer, {{"beta: 0.1", "RMSprop"}, {"dataset_splits: [dev]", "neither train nor test"}});
}

TEST_CASE("axolotl's keys become ours, in old and new spellings") {
  check_settings(
      kAxolotl,
      {{"",
        R"("model.quantization": "none", "model.dtype": "auto", "data.max_length": 512, "data.too_long": "drop",
               "data.train": [{"path": "d", "format": "tokens"}], "data.train_on": "responses", "adapter.dropout": 0,
               "train.batch_size": 1, "train.epochs": 1, "train.schedule": "cosine", "train.warmup": "3%",
               "train.max_warmup_steps": 100, "output.dir": "model-out", "output.keep": 4)"},
       {"load_in_4bit: true",
        R"("model.quantization": "nf4", "model.double_quant": true)",
        {"adapter=qlora"}},
       {"load_in_4bit: true\nbnb_config_kwargs: {bnb_4bit_use_double_quant: false}",
        R"("model.double_quant": false)",
        {"adapter=qlora"}},
       {"load_in_4bit: true", R"("model.quantization": "none")"},
       {"load_in_4bit: true\nload_in_8bit: true", R"("model.quantization": "int8")"},
       {"device_map: {\"\": 0}\nmax_memory: {0: 9GiB}", R"("model.path": "m")"},
       {"device_map:\n  '': cuda:0", R"("model.path": "m")"},
       {"bf16:", R"("model.dtype": "float32")"},
       {"bf16: false", R"("model.dtype": "auto")", {"bf16="}},
       {"float16: true\nfloat32: true", R"("model.dtype": "auto")"},
       {"bf16: false\nfloat16: true", R"("model.dtype": "float16")"},
       {"loraplus_lr_ratio: 4\nweight_decay: 0.1", R"("train.weight_decay": 0)"},
       {"weight_decay: 0.1", R"("train.weight_decay": 0.1)"},
       {"warmup_steps: 0\nwarmup_ratio: 0.1", R"("train.warmup": 0)"},
       {"warmup_steps: 1", R"("train.warmup": 2)"},
       {"warmup_steps: 1\nlr_scheduler: constant", R"("train.warmup": 0)"},
       {"rl: dpo\nchat_template_kwargs: {a: 1}\ntrl: {beta: 0.3, use_vllm: false}",
        R"("tokenizer.template_args": {}, "dpo.beta": 0.3)"},
       {"load_in_8bit: true\nbf16: false", R"("model.quantization": "int8", "model.dtype": "float16")"},
       {"bf16: false", R"("model.dtype": "float32")"},
       {"bf16: auto\nfp16: true", R"("model.dtype": "float16")"},
       {"bf16: True\nfp16: true", R"("model.dtype": "bfloat16")"},
       {"model_revision: v1", R"("model.revision": "v1")"},
       {"revision_of_model: v1", R"("model.revision": "v1")"},
       {"model_config: {output_router_logits: true}", R"("train.router_aux_loss": "auto")"},
       {"peft_use_dora: true\nloraplus_lr_ratio: 16",
        R"("adapter.type": "dora", "train.loraplus_ratio": 16)"},
       {"lora_model_dir: a\nlora_r: 4", R"("adapter.init_from": "a", "adapter.rank": 16)"},
       {"rl: dpo\ndpo_label_smoothing: 0.1", R"("dpo.label_smoothing": 0)"},
       {"warmup_ratio: 0.1", R"("train.warmup": "10%", "train.max_warmup_steps": null)"},
       {"", R"("train.max_warmup_steps": null)", {"train.warmup=50%"}},
       {"cosine_min_lr_ratio: 0.1", R"("train.min_rate_ratio": 0.1)"},
       {"val_set_size: 0.05\nevals_per_epoch: 4\nsaves_per_epoch: 2",
        R"("data.eval": 0.05, "train.eval_every": "0.25epoch", "output.save_every": "0.5epoch")"},
       {"val_set_size: 0.0\nevals_per_epoch: 4", R"("data.eval": null, "train.eval_every": null)"},
       {"val_set_size: 200\neval_steps: 20", R"("data.eval": 200, "train.eval_every": 20)"},
       {"test_datasets: [{path: t.jsonl, ds_type: json, split: train, type: completion, field: body}]",
        R"("data.eval": [{"path": "t.jsonl", "split": "train", "format": "text", "columns": {"text": "body"}}])"},
       {"special_tokens: {eos_token: <e>, pad_token: <p>}\ntokens: [<a>]\ntrain_on_inputs: true",
        R"("tokenizer.eos_token": "<e>", "tokenizer.pad_token": "<p>", "tokenizer.add_tokens": ["<a>"],
           "data.train_on": "messages")"},
       {"dataset_exact_deduplication: true", R"("data.drop_duplicates": true)"},
       {"chat_template: tokenizer_default", R"("tokenizer.chat_template": null)"},
       {"chat_template: tokenizer_default_fallback_chatml",
        R"("tokenizer.chat_template": "default or chatml")"},
       {"chat_template: jinja\nchat_template_jinja: '{{ x }}'", R"("tokenizer.chat_template": "{{ x }}")"},
       {"rl: dpo\ndpo_beta: 0.2", R"("train.objective": "dpo", "dpo.beta": 0.2)"},
       {"rl: ipo\nrl_beta: 0.2\ndpo_loss_type: [sigmoid, sft]", R"("dpo.loss": "ipo", "dpo.beta": 0.2)"}});
}

TEST_CASE("axolotl's entries mean what they mean there") {
  check_settings(
      "base_model: m\nadapter: lora\n",
      {{"datasets: [{path: d, shards: 4, shards_idx: 2}, {path: e, shards: 3}, {path: f, shards_idx: 1}]",
        R"("data.train": [{"path": "d", "format": "tokens", "shard": {"index": 2, "count": 4}},
           {"path": "e", "format": "tokens", "shard": {"index": 0, "count": 3}}, {"path": "f", "format": "tokens"}])"},
       {"rl: dpo\ndatasets: [{path: d, shards: 4}]",
        R"("data.train": [{"path": "d", "format": "preference"}], "data.ignore": ["*", "system"])"},
       {"datasets: [{path: d}]\ntest_datasets: [{path: o/n}, {path: t.jsonl}]",
        R"("data.eval": [{"path": "o/n", "split": "test", "format": "tokens"}, {"path": "t.jsonl", "format": "tokens"}])"},
       {"datasets: [{path: d, type: chat_template}]",
        R"("data.ignore": ["*", "documents", "functions", "chat_template_kwargs"], "data.too_long": "drop")"},
       {"datasets: [{path: d, type: completion}]\nexcess_length_strategy: truncate",
        R"("data.too_long": "auto")"},
       {"datasets: [{path: d, type: alpaca}]\nexcess_length_strategy: truncate",
        R"("data.too_long": "truncate")"},
       {"datasets: [{path: d}]\ncurriculum_sampling: true", R"("data.shuffle": false)"},
       {"datasets: [{path: d}]\ncurriculum_sampling: true\nrl: dpo", R"("data.shuffle": true)"},
       {"datasets: [{path: d}, {path: e}]\ncurriculum_sampling: true", R"("data.shuffle": true)"},
       {"datasets: [{path: d}, {path: e}]\ncurriculum_sampling: true\nshuffle_merged_datasets: false",
        R"("data.shuffle": false)"},
       {"chat_template: chatml\ndatasets: [{path: d, type: chat_template, chat_template: llama3}]",
        R"("tokenizer.chat_template": "llama3")"},
       {"chat_template: chatml\ndatasets: [{path: d, type: chat_template, chat_template: tokenizer_default}]",
        R"("tokenizer.chat_template": "chatml")"},
       {"datasets: [{path: d, type: alpaca, conversation: vicuna}]", R"("tokenizer.chat_template": null)"}});
  check_errors(
      "base_model: m\nadapter: lora\n",
      {{"datasets: [{path: d, shards: 4, shards_idx: 4}]", "shards_idx: '4' is too large"},
       {"datasets: [{path: d, type: chat_template, chat_template: llama3}, {path: e, type: chat_template}]",
        "one chat template"},
       {"datasets: [{path: d, type: sharegpt}]", "Vicuna"},
       {"datasets: [{path: d, type: completion}, {path: e, type: alpaca}]\nexcess_length_strategy: truncate",
        "one rule"}});
}

TEST_CASE("mistral-common means tekken.json, with no other template or tokens") {
  const std::string start =
      "adapter: lora\ndatasets: [{path: d, type: chat_template, chat_template: llama3}]\n";
  const std::string asked = "base_model: m\ntokenizer_use_mistral_common: true\n";
  const char* const on =
      R"("tokenizer.tekken": true, "tokenizer.chat_template": null, "tokenizer.add_tokens": [])";
  const char* const off = R"("tokenizer.tekken": false, "tokenizer.chat_template": "llama3")";
  check_settings(start, {{"base_model: m", off},
                         {asked + "special_tokens:\ntokens: []\nchat_template_jinja: '{{ x }}'", on},
                         {"base_model: o/Magistral-Small\nchat_template: chatml\ntokens: [<a>]", on},
                         {"base_model: m\ntokenizer_config: o/magistral", on},
                         {"base_model: o/Magistral-Small\ntokenizer_use_mistral_common: false", off}});
  check_errors(start + asked, {{"chat_template: chatml", "beside tokenizer_use_mistral_common"},
                               {"special_tokens: {eos_token: <e>}", "beside tokenizer_use_mistral_common"},
                               {"tokens: [<a>]", "beside tokenizer_use_mistral_common"}});

  // A run that was recorded before the setting existed still resumes.
  const Config plain = load_foreign(kAxolotl);
  Json recorded = to_json(plain);
  recorded["tokenizer"].erase("tekken");
  CHECK(result_differences(recorded, plain).empty());
  CHECK(
      result_differences(recorded, load_foreign(std::string(kAxolotl) + "tokenizer_use_mistral_common: true"))
          .size() == 1);
}

TEST_CASE("target parameters go beside the modules, and only TRL adds default ones") {
  const std::string experts = "lora_target_parameters: [experts.down_proj]\n";
  check_settings(kAxolotl,
                 {{experts + "lora_target_modules: [q_proj]",
                   R"("adapter.targets": ["q_proj"], "adapter.target_parameters": ["experts.down_proj"])"},
                  {experts, R"("adapter.targets": [])"},
                  {experts + "lora_model_dir: a", R"("adapter.target_parameters": [])"}});
  const Config trl = load_foreign(kTrl + experts);
  CHECK(trl.adapter->target_parameters == Strings{"experts.down_proj"});
  CHECK(trl.adapter->targets.regex == load_foreign(kTrl).adapter->targets.regex);

  // A run that was recorded before the setting existed still resumes.
  Json recorded = to_json(load_foreign(kTrl));
  recorded["adapter"].erase("target_parameters");
  CHECK(result_differences(recorded, load_foreign(kTrl)).empty());
  CHECK(result_differences(recorded, trl).size() == 1);
}

TEST_CASE("lora_target_linear takes what is an nn.Linear in transformers") {
  const std::regex targets(
      load_foreign(std::string(kAxolotl) + "lora_target_linear: true").adapter->targets.regex);
  const auto takes = [&](const std::string& name) {
    return std::regex_match("model.language_model.layers.3." + name, targets);
  };
  for (const char* name : {"linear_attn.in_proj_qkv", "linear_attn.in_proj_b", "linear_attn.out_proj",
                           "mlp.shared_expert.up_proj", "mlp.shared_expert_gate", "router.proj",
                           "per_layer_input_gate", "per_layer_projection"})
    CHECK(takes(name));
  for (const char* name : {"mlp.experts.0.up_proj", "experts.0.down_proj", "mlp.gate", "mlp.router",
                           "linear_attn.conv1d", "post_per_layer_input_norm", "per_layer_projection_norm"})
    CHECK_FALSE(takes(name));
}

TEST_CASE("axolotl's keys for kernels and quantized checkpoints are listed, or refused") {
  const config::Translation read = translated(
      std::string(kAxolotl) +
      "plugins: [axolotl.integrations.swanlab.SwanLabPlugin]\nmodel_quantization_config: Mxfp4Config\n"
      "model_quantization_config_kwargs: {dequantize: true}\ngptq: true\nexpert_parallel_size: 4\n"
      "dsv4_fp4_grouped_mode: nvfp4\nnf4_backend: bitsandbytes\nnvfp4_merge_aware: false\n"
      "optim_args: {bf16_stochastic_round: true}");
  CHECK(join(read.unused) ==
        "plugins, model_quantization_config, model_quantization_config_kwargs.dequantize, "
        "optim_args.bf16_stochastic_round, gptq, expert_parallel_size, dsv4_fp4_grouped_mode");
  CHECK(read.notices.size() == 1);
  CHECK(translated(std::string(kAxolotl) + "model_quantization_config: FineGrainedFP8Config")
            .notices.back()
            .starts_with("FineGrainedFP8Config quantizes nothing"));
  check_errors(kAxolotl, {{"nvfp4_merge_aware: true", "nvfp4_merge_aware: 'true' would change"},
                          {"optim_args: {amsgrad: true}", "optim_args.amsgrad: 'true' would change"},
                          {"nf4_backend: torchao", "nf4_backend: 'torchao' would change"},
                          {"nonexpert_quantization: nf4", "nonexpert_quantization: 'nf4' would change"},
                          {"expert_parallel_token_capacity: 1024", "'1024' would change"},
                          {"context_parallel: {size: 2}", "context_parallel_size instead"},
                          {"plugins: [liger.LigerPlugin]", "LigerPlugin' would change"},
                          {"model_quantization_config: HqqConfig", "give Mxfp4Config"},
                          {"model_quantization_config: Mxfp4Config\n"
                           "model_quantization_config_kwargs: {modules_to_not_convert: [a]}",
                           "modules_to_not_convert: [a] would change"}});
}

TEST_CASE("axolotl's multimodal files are read only for text") {
  const std::string text_alone = "unfrozen_parameters: [^model.language_model.*, ^lm_head.*]";
  CHECK(
      translated(kAxolotl + text_alone).notices.back().starts_with("unfrozen_parameters is taken to freeze"));
  check_errors(kAxolotl, {{"processor_type: AutoProcessor\nchat_template: pixtral", "no images or audio"},
                          {"unfrozen_parameters: [^lm_head.*]", "unfrozen_parameters: [^lm_head.*] would"},
                          {"unfrozen_parameters: [^model.language_model.*, visual]", "would change"}});
}

TEST_CASE("axolotl's usual names for reasoning need no respelling") {
  const std::string entry = "base_model: m\nadapter: lora\ndatasets:\n- path: d\n  type: chat_template\n  ";
  check_settings(
      entry, {{"field_thinking: thinking\n  template_thinking_key: thinking",
               R"("data.train": [{"path": "d", "format": "chat", "columns": {"messages": "messages"}}])"}});
  check_errors(entry, {{"template_thinking_key: scratch", "give reasoning_content or thinking"}});
}

TEST_CASE("the files of other tools are named as such") {
  check_errors("", {{"model: m\npeft_config: {name: lora}", "LlamaFactory's v1 trainer (it has peft_config)"},
                    {"model_name_or_path: m\ntemplate: qwen\nexport_dir: x", "peftrun merge"},
                    {"model: {_component_: a.b}\ncheckpointer: {checkpoint_dir: m}", "a torchtune config"},
                    {"model: m\ndata: d\niters: 9", "an MLX config"},
                    {"model: m\ntrain_type: lora", "an ms-swift config"},
                    {"distributed_type: FSDP", "--ranks N"},
                    {R"({"zero_optimization": {"stage": 3}})", "a DeepSpeed config"},
                    {R"({"peft_type": "LORA"})", "adapter.init_from"},
                    // A stray key in a file that we read is just that.
                    {std::string(kTrl) + "cutoff_len: 9", "cutoff_len: unknown key"},
                    {"model: {path: m}\niters: 9", "iters: unknown key"}});
}

TEST_CASE("a batch for each device becomes a global one") {
  const auto batch = [](const std::string& text, int64_t ranks, const Strings& overrides = {}) {
    const TrainConfig train = *with_batch_of(load_foreign(text, overrides), ranks).train;
    return train.batch_tokens ? fmt::format("{} tokens", *train.batch_tokens)
                              : std::to_string(train.batch_size);
  };
  const std::string trl =
      std::string(kTrl) + "per_device_train_batch_size: 3\ngradient_accumulation_steps: 5\n";
  const std::string axolotl = std::string(kAxolotl) + "micro_batch_size: 3\n";
  CHECK(batch(trl, 4) == "60");
  CHECK(batch(trl + "packing: true\nmax_length: 100", 4) == "6000 tokens");
  CHECK(batch(trl + "packing: true", 4, {"data.max_length=10"}) == "600 tokens");
  CHECK(batch(trl + "packing: true", 4, {"train.batch_size=7"}) == "7");
  CHECK(batch(trl, 4, {"train.batch_tokens=7"}) == "7 tokens");
  CHECK(batch(axolotl + "gradient_accumulation_steps: 5\nsample_packing: true", 2) == "15360 tokens");
  CHECK(batch(axolotl + "batch_size: 10", 2) == "18");
  CHECK(batch(axolotl + "context_parallel_size: 2", 8) == "12");
  CHECK(batch("model: {path: m}\ndata: {train: d}", 4) == "16");
  CHECK_THROWS_AS(batch(trl + "packing: true\nmax_length: 1e9", 4), InputError);
}

TEST_CASE("NEFTune and the initializations are translated") {
  check_settings(kTrl, {{"neftune_noise_alpha: 5", R"("train.neftune_alpha": 5)"}});
  check_settings(kAxolotl, {{"neftune_noise_alpha: 5", R"("train.neftune_alpha": 5)"},
                            {"noisy_embedding_alpha: 7", R"("train.neftune_alpha": 7)"},
                            {"peft_init_lora_weights: true", R"("adapter.init": "default")"},
                            {"peft_init_lora_weights: pissa_niter_4", R"("adapter.init": "pissa")"},
                            {"peft_init_lora_weights: eva", R"("adapter.init": "eva")"}});
  check_errors(kAxolotl, {{"peft_init_lora_weights: olora", "give true, pissa or eva"}});
}

TEST_CASE("overrides in either spelling change another tool's file") {
  check_settings(kTrl, {{"learning_rate: 1", R"("train.learning_rate": 2)", {"train.learning_rate=2"}},
                        {"learning_rate: 1", R"("train.learning_rate": 2e-5)", {"train.learning_rate="}},
                        {"label_smoothing_factor: 0.1",
                         R"("model.path": "n")",
                         {"label_smoothing_factor=", "model_name_or_path=n"}}});
  check_settings(kAxolotl, {{"",
                             R"("data.train": [{"path": "e", "format": "tokens"}], "adapter.rank": 2)",
                             {"data.train.path=e", "adapter.rank=2"}}});
  check_settings("use_peft: true\n",
                 {{"", R"("model.path": "m")", {"model_name_or_path=m", "data.train=d"}}});
  CHECK_FALSE(load_foreign(kTrl).origins.contains("adapter.targets"));
}

TEST_CASE("other tools' trackers become ours") {
  check_settings(kTrl, {{"", R"("output.report_to": ["tensorboard"], "output.log_every": "auto")"},
                        {"report_to: [wandb, comet_ml]\nrun_name: r\nlogging_steps: 5",
                         R"("output.report_to": ["wandb"], "output.run_name": "r", "output.log_every": 5)"},
                        {"report_to: none\nlogging_strategy: epoch\nlogging_steps: 5",
                         R"("output.report_to": [], "output.log_every": "1epoch")"}});
  check_settings(
      kAxolotl,
      {{"wandb_project: p\nwandb_entity: e\nwandb_name: n",
        R"("output.report_to": ["tensorboard", "wandb"], "output.project": "e/p", "output.run_name": "n")"},
       {"wandb_project: p\nwandb_mode: offline", R"("output.report_to": ["tensorboard"])"},
       {"mlflow_experiment_name: x\nuse_tensorboard: false",
        R"("output.report_to": ["mlflow"], "output.project": "x")"}});
}

TEST_CASE("keys of the machinery, and dropped ones, are listed once") {
  const config::Translation trl = translated(
      std::string(kTrl) +
      "deepspeed: z.json\nfsdp_config: {a: 1}\nattn_implementation: sdpa\nlogging_dir: logs\nrun_name:\n"
      "overwrite_output_dir: true\nmax_prompt_length: 9\noptim: paged_adamw_8bit");
  CHECK(join(trl.unused) ==
        "deepspeed, fsdp_config, attn_implementation, logging_dir, overwrite_output_dir, max_prompt_length");
  CHECK(trl.notices.at(0).starts_with("paged_adamw_8bit runs as AdamW"));
  const config::Translation axolotl = translated(
      "base_model: m\nadapter: lora\ndatasets: [{path: a, ds_type: json}, {path: b, ds_type: csv}]\n"
      "flash_attention: true\nwandb_watch: p\nwandb_name:\nqat: false\nspecial_tokens: {unk_token: p}");
  CHECK(join(axolotl.unused) == "special_tokens.unk_token, datasets.ds_type, wandb_watch, flash_attention");
  REQUIRE(axolotl.notices.size() == 1);  // None for the optimizer.
  CHECK(axolotl.notices.front().starts_with("all targets of a step weigh the same"));
}

TEST_CASE("another tool's file has all its errors reported, and none that follows from another") {
  const std::string mistakes =
      "lora_r: 0\nlearning_rat: 1\nadam_beta1: 2\ngradient_accumulation_steps: x\n"
      "lr_scheduler_kwargs: {power: 2}\n";
  check_errors(kTrl + mistakes, {{"optim: lion\nlr_scheduler_type: polynomial\nnum_train_epochs: x",
                                  "the config has 8 errors",
                                  {"train.sed=1"}}});
  check_errors(kAxolotl + mistakes,
               {{"optimizer: lion\nlr_scheduler: one_cycle", "the config has 6 errors"}});
  for (const char* text : {"base_model: m\nadapter: lora\ndatasts: [{path: d}]",
                           "base_model: m\nadapter: lora\nrl: ppo\ndatasets: [{path: d, type: ppo.own}]"}) {
    const std::string message = refusal_of([&] { load_foreign(text); });
    CHECK((message.find("job.yaml:3: ") != std::string::npos && message.find('\n') == std::string::npos));
  }
}

TEST_CASE("a key that would change the result is an error, with its line") {
  check_errors(
      kTrl,
      {{"label_smoothing_factor: 0.1", "job.yaml:4: label_smoothing_factor: '0.1' would change the result"},
       {"label_smoothing_factor: 0.1\ntruncation_mode: keep_end", "\n"},
       {"truncation_mode: keep_start\ndataloader_drop_last: false\nloss_weights: [1.0]", "no error"},
       {"optim: adafactor", "optim: 'adafactor' would change"},
       {"optim: galore_adamw", "would change"},
       {"lr_scheduler_type: polynomial", "give linear, cosine"},
       {"lr_scheduler_type: cosine\nlr_scheduler_kwargs: {num_cycles: 2}", "lr_scheduler_kwargs.num_cycles"},
       {"loss_type: dft", "give nll"},
       {"loss_type: [sigmoid, kto_pair]", "job.yaml:4: dpo.loss: 'kto_pair' is not allowed"},
       {"packing: true\npacking_strategy: wrapped", "packing_strategy: 'wrapped' would"},
       {"load_best_model_at_end: true\ngreater_is_better: true", "the lowest loss is best"},
       {"resume_from_checkpoint: out/checkpoint-5", "adapter.init_from"},
       {"accelerator_config: {split_batches: true}", "train.batch_size"},
       {"accelerator_config: {gradient_accumulation_kwargs: {num_steps: 2}}", "gradient_accumulation_steps"},
       {"packing: true\nmax_length: null", "packing needs a length"},
       {"datasets: [{path: a, fraction: 1}, {path: b, fraction: 2}]", "datasets.fraction"},
       {"learning_rat: 1", "did you mean learning_rate?"},
       {"lora_r: 0", "job.yaml:4 (lora_r): adapter.rank: '0' is not allowed"},
       {"max_length: 5\nmax_seq_length: 6", "another name for max_length"},
       {"", "use_peft: true", {"use_peft=false"}}});
  check_errors(
      kAxolotl,
      {{"rl: ebft", "give dpo, ipo, kto"},
       {"relora_steps: 100", "relora_steps: '100' would change"},
       {"optimizer: adopt_adamw", "would change"},
       {"plugins: [axolotl.integrations.spectrum.SpectrumPlugin]", "SpectrumPlugin' would"},
       {"model_config: {rope_theta: 5}", "model_config.rope_theta"},
       {"chat_template: jamba", "chat_template_jinja"},
       {"load_in_4bit: false", "`adapter: qlora` needs it", {"adapter=qlora"}},
       {"model_type: AutoModelForSequenceClassification", "give AutoModelForCausalLM"},
       {"lora_rank_pattern: {q_proj: 4}", "lora_rank_pattern: {q_proj: 4} would change"},
       {"dataset_shard_num: 2\ndataset_shard_idx: 1", "give `shards`"},
       {"", "'jeopardy' would", {"datasets=[{path: d, type: jeopardy}]"}},
       {"", "braces may only hold {input}, {instruction}", {"datasets=[{path: d, type: {format: '{q}'}}]"}},
       {"", "datasets.roles_to_train", {"datasets=[{path: d, roles_to_train: [user, assistant]}]"}}});
  check_errors("base_model: m\n", {{"adapter:", "train every weight"}});
  check_errors("model: {path: m}\n", {{"base_model: m", "did you mean model.path?"}});
}

}  // namespace
}  // namespace peftrun
