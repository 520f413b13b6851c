#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "config/objectives/dpo.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "config/settings.hpp"
#include "core/files/files.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/strings.hpp"
#include "tests/refusal.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Strings = std::vector<std::string>;
using Case = std::pair<std::string, std::string>;

// The required settings on lines 1 and 2, then `rest`.
std::string minimal(const std::string& rest = "") {
  return "model: {path: m}\ndata: {train: t.jsonl}\n" + rest;
}

Config load(const std::string& text, const Strings& overrides = {}) {
  const ScratchFolder folder;
  return load_config(folder.write("job.yaml", text), overrides);
}

Config with(const Strings& overrides) { return load(minimal(), overrides); }

std::string error_of(const std::string& text, const Strings& overrides = {}) {
  return refusal_of([&] { load(text, overrides); });
}

constexpr const char* kEverything = R"(
model: {path: "a: b", revision: "1.0", quantization: none, double_quant: no, dtype: bfloat16}
tokenizer: {path: "null", chat_template: "{{ a }}\n", template_args: {a: [no, "no", 1, "1", 1.5, "", ~]}}
adapter:
  {type: dora, rank: 8, alpha: 12.5, dropout: 0.1, rslora: yes, targets: '.*\.(q|v)_proj', init_from: "#é"}
data:
  train: [a.jsonl, {path: b.jsonl, format: text, columns: {text: body}}, {path: c.jsonl, columns: {}}]
  eval: 0.05
  format: completion
  columns: {prompt: question, completion: "the answer"}
  train_on: all
  max_length: 512
  too_long: drop
  shuffle: off
train:
  batch_tokens: 10_000
  micro_batch_tokens: 1e3
  gradient_checkpointing: false
  epochs: 2.5
  max_steps: 7
  learning_rate: 3e-5
  schedule: linear
  warmup: 7%
  weight_decay: .01
  adam_betas: [0.8, 0.95]
  adam_epsilon: 1e-6
  max_grad_norm: 0
  loraplus_ratio: 16
  eval_every: 0.25epoch
  seed: 9007199254740993
distributed: {device: cpu, shard_over: 4, offload: both, kernels: reference, timeout: 1h30m}
output: {dir: no}
)";

TEST_CASE("a minimal config gets the defaults") {
  CHECK(to_yaml(with({})) == R"(model:
  path: m
  revision: main
  quantization: nf4
  double_quant: true
  dtype: auto
  base_adapters: []
tokenizer:
  path:
  tekken: false
  chat_template:
  template_args: {}
  template_date:
  add_tokens: []
  bos_token:
  eos_token:
  pad_token:
adapter:
  type: lora
  rank: 16
  alpha: 32.0
  dropout: 0.0
  rslora: false
  init: default
  eva_rho: 2.0
  targets: all-linear
  target_parameters: []
  modules_to_save: []
  init_from:
data:
  train: [t.jsonl]
  eval:
  format: auto
  columns: {}
  ignore: []
  train_on: responses
  reasoning: keep
  empty_system: false
  max_length: auto
  too_long: auto
  drop_duplicates: false
  shuffle: true
train:
  objective: sft
  batch_size: 16
  batch_tokens:
  micro_batch_tokens: auto
  gradient_checkpointing: auto
  epochs: 1.0
  max_steps:
  learning_rate: 0.0002
  schedule: cosine
  min_rate_ratio: 0.0
  warmup: 3%
  max_warmup_steps:
  weight_decay: 0.0
  adam_betas: [0.9, 0.999]
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  loraplus_ratio: 1.0
  neftune_alpha: 0.0
  router_aux_loss: 0.0
  eval_every:
  early_stopping:
  best_metric: eval_loss
  seed: 42
distill:
  teacher:
  teacher_revision:
  teacher_adapter:
  teacher_quantization:
  temperature: 1.0
  sampling_temperature:
  beta: 1.0
  on_policy: 1.0
  max_tokens: 512
  top_k: 0
  top_p: 1.0
dpo:
  beta: 0.1
  loss: sigmoid
  loss_weights: []
  label_smoothing: 0.0
  ld_alpha:
  f_divergence: reverse_kl
  f_alpha: 0.5
  discopop_tau: 0.05
grpo:
  rewards: []
  generations: 8
  eval_generations:
  max_tokens: 512
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  min_p: 0.0
  beta: 0.0
  kl_correction: true
  loss: dapo
  scale_rewards: group
  normalize_each_reward: false
  mask_cut_off: false
  iterations: 1
  importance_sampling: token
  epsilon: 0.2
  epsilon_high:
  delta:
  sapo_temperatures: [1.0, 1.05]
  vespo_k: [2.0, 3.0]
  vespo_lambda: [3.0, 2.0]
  show_every: 10
kto:
  beta: 0.1
  desirable_weight: 1.0
  undesirable_weight: 1.0
  loss: kto
orpo:
  beta: 0.1
  sft_on: sequence
simpo:
  beta: 2.0
  gamma: 0.5
  label_smoothing: 0.0
  sft_weight: 0.0
  alpha: 0.0
eval:
  scorers: []
  max_tokens: 256
  max_questions:
  samples: 4
distributed:
  device: auto
  shard_over: all
  offload: auto
  expert_units: auto
  kernels: fast
  timeout: 10m
output:
  dir: outputs/job
  save_every: 15m
  keep: 2
  keep_best: false
  final: last
  merged: false
  log_every: auto
  report_to: [tensorboard]
  project:
  run_name:
)");
}

TEST_CASE("every setting reaches its field, typed by the schema") {
  const Config c = load(kEverything);
  CHECK((c.model->path == "a: b" && c.model->revision == "1.0" && !c.model->double_quant));
  CHECK((c.model->quantization == Quantization::kNone && c.model->dtype == Precision::kBFloat16));
  CHECK((c.tokenizer->path == "null" && c.adapter->init_from == "#é" && c.output->dir == "no"));
  CHECK((c.adapter->type == AdapterType::kDora && c.adapter->rank == 8 && c.adapter->alpha == 12.5));
  CHECK((c.adapter->dropout == 0.1 && c.adapter->rslora && c.adapter->targets.regex == R"(.*\.(q|v)_proj)"));
  REQUIRE(c.data->train.size() == 3);
  CHECK((!c.data->train[0].format && !c.data->train[0].columns && c.data->train[2].columns == Columns{}));
  CHECK(
      (c.data->train[1].format == RowFormat::kText && c.data->train[1].columns == Columns{{"text", "body"}}));
  CHECK((c.data->eval.share == 0.05 && c.data->format == RowFormat::kCompletion && !c.data->shuffle));
  CHECK(
      (c.data->train_on == TrainOn::kAll && c.data->max_length == 512 && c.data->too_long == TooLong::kDrop));
  CHECK((c.train->batch_tokens == 10000 && c.train->micro_batch_tokens == 1000 && c.train->max_steps == 7));
  CHECK(
      (c.train->gradient_checkpointing == false && c.train->epochs == 2.5 && c.train->learning_rate == 3e-5));
  CHECK(
      (c.train->schedule == Schedule::kLinear && c.train->warmup.is_share && c.train->warmup.amount == 0.07));
  CHECK((c.train->weight_decay == 0.01 && c.train->adam_betas == std::array{0.8, 0.95}));
  CHECK((c.train->adam_epsilon == 1e-6 && c.train->max_grad_norm == 0 && c.train->loraplus_ratio == 16));
  CHECK((c.train->eval_every->unit == Interval::Unit::kEpochs && c.train->eval_every->amount == 0.25));
  CHECK(c.train->seed == 9007199254740993U);
  CHECK((c.distributed->device == DeviceChoice::kCpu && c.distributed->shard_over.ranks == 4));
  CHECK((c.distributed->offload == Offload::kBoth && c.distributed->kernels == KernelChoice::kReference));
  CHECK(c.distributed->timeout_seconds == 5400);
}

TEST_CASE("a printed config loads back the same") {
  const std::string change =
      GENERATE("train.seed=1", "data.eval=100", "data.eval=['100']", "train.eval_every=90.5s",
               "train.eval_every=20", "train.warmup=10", "adapter.targets=[q_proj, '0']",
               "distributed.shard_over=node", "output.dir='~x'", "data.max_length=none");
  const Config config = load(kEverything, {change});
  CHECK(to_json(load(to_yaml(config))) == to_json(config));
  CHECK(to_json(load(to_json(config).dump(1, '\t'))) == to_json(config));
  CHECK_FALSE(load(to_yaml(with({"adapter.init_from=a"}))).origins.contains("adapter.rank"));
}

TEST_CASE("overrides apply in order, and an empty value unsets") {
  const Config config = load(kEverything, {"train.epochs=3", "train.epochs=4",
                                           "train.batch_tokens=", "distributed=", "data.columns.prompt=q=1",
                                           "adapter={rank: 2}", "train.seed="});
  CHECK((config.train->epochs == 4 && !config.train->batch_tokens && config.train->seed == 42));
  CHECK(config.data->columns == Columns{{"prompt", "q=1"}, {"completion", "the answer"}});
  CHECK((config.adapter->rank == 2 && config.adapter->alpha == 12.5 &&
         config.distributed->timeout_seconds == 600));
  CHECK(describe_key(config.origins, "train.epochs") == "the command line: train.epochs");
  CHECK(describe_key(config.origins, "train.seed") == "train.seed");
  CHECK_THAT(describe_key(config.origins, "data.eval"), EndsWith("job.yaml:8: data.eval"));
  CHECK(load(minimal("train:\n  epochs:\n  seed: ~\nadapter:\n")).train->epochs == 1);
}

TEST_CASE("values with several forms") {
  CHECK(with({"data.eval=5%"}).data->eval.share == 0.05);
  CHECK(with({"data.eval=1"}).data->eval.count == 1);
  CHECK(with({"data.eval=e.jsonl"}).data->eval.sources.at(0).path == "e.jsonl");
  CHECK(with({"train.eval_every=15m"}).train->eval_every->amount == 900);
  CHECK_FALSE(with({"train.warmup=10"}).train->warmup.is_share);
  CHECK(with({"adapter.targets=[q_proj, v_proj]"}).adapter->targets.names == Strings{"q_proj", "v_proj"});
  if (const auto home = environment_variable("HOME"))
    CHECK(with({"output.dir=~/out"}).output->dir == *home + "/out");
}

TEST_CASE("a source's keys are printed as they are read") {
  const std::string sources =
      R"([{"path":"o/d","subset":"s","split":"train[:5%]+test","revision":"1","fraction":2.5},)"
      R"({"path":"e","files":["f","*"],"shard":{"index":3,"count":4},"sample_by":"paragraph"}])";
  CHECK(to_json(load(to_yaml(with({"data.train=" + sources}))))["data"]["train"].dump() == sources);
}

TEST_CASE("YAML as people save it") {
  const std::string text = GENERATE("\xef\xbb\xbfmodel:\r\n  path: m\r\ndata:\r\n  train: t.jsonl\r\n",
                                    "model:\r  path: m\rdata:\r  train: t.jsonl",
                                    "---\nmodel:\n  path:\tm\t# caf\u00e9\ndata: {train: t.jsonl}\n---\n",
                                    "model: {path: !!str m}\ndata: {train: [t.jsonl]}\n...\n");
  CHECK(to_json(load(text)) == to_json(with({})));
  std::string wide = "\xff\xfe";
  for (const char letter : minimal()) wide += {letter, '\0'};
  CHECK(to_json(load(wide)) == to_json(with({})));

  const Config merged =
      load("model: {path: m}\ndata:\n  train: &a {path: t, format: text}\n  eval: {path: e, <<: *a}\n");
  CHECK((merged.data->eval.sources.at(0).path == "e" &&
         merged.data->eval.sources[0].format == RowFormat::kText));
}

TEST_CASE("a bad file gives its line and the cause") {
  const auto [rest, message] = GENERATE(values<Case>({
      {"train:\n  seed: 1\n  seed: 2\n", "job.yaml:5: train.seed is repeated (first at "},
      {"model: {}\n", "job.yaml:3: model is repeated"},
      {"train:\n\n  epochs: two\n", "job.yaml:5: train.epochs: 'two' is not allowed; give a number above 0"},
      {"train:\r\n  epoch: 2\r\n", "job.yaml:4: train.epoch: unknown key; did you mean train.epochs?"},
      {"train:\n  rank: 2\n", "did you mean adapter.rank?"},
      {"train:\n  lr: 2\n", "did you mean train.learning_rate?"},
      {"trainig:\n  epochs: 2\n", "job.yaml:3: trainig: unknown key; did you mean train?"},
      {"epochs: 2\n", "did you mean train.epochs?"},
      {"train.epochs: 2\n", "write `epochs:` indented under `train:`"},
      {"adapter: lora\n", "this is a section"},
      {"train:\n\tepochs: 2\n", "job.yaml:4: the line is indented with a tab"},
      {"train:\n\u00a0\u00a0epochs: 2\n", "no-break space"},
      {"train:\n  epochs:\u00a02\n  seed: 1\n", "job.yaml:4: the line holds a no-break space"},
      {"---\ntrain: {epochs: 2}\n", "job.yaml:4: a second YAML document"},
      {"output:\n  dir: \"out\ntrain: {epochs: 2}\n", "invalid YAML"},
      {"output: {dir: !ENV HOME}\n", "the YAML tag '!ENV'"},
      {"output: &a {dir: *a}\n", "inside its own anchor"},
      {"train: {batch_size: 16, batch_tokens: 99}\n", "train.batch_tokens: it cannot be set together with"},
  }));
  CHECK_THAT(error_of(minimal(rest)), ContainsSubstring(message));
}

TEST_CASE("a file that is no config") {
  CHECK_THAT(error_of(""), ContainsSubstring("job.yaml: model.path is required, but the file sets nothing"));
  CHECK_THAT(error_of("```yaml\n" + minimal() + "```\n"),
             ContainsSubstring("job.yaml:1: the line is a Markdown fence"));
  CHECK_THAT(error_of("{\n  // Ours.\n  \"model\": {\"path\": \"m\"}\n}"),
             ContainsSubstring("job.yaml:2: `//` starts no"));
  CHECK_THAT(error_of("model: {path: m}"), ContainsSubstring("data.train is required"));
  CHECK_THAT(error_of("- a\n- b\n"), ContainsSubstring("job.yaml:1: a config is a map"));
  CHECK_THAT(error_of(","), ContainsSubstring("invalid YAML"));
  CHECK_THAT(error_of("model:\n  path:\u00a0m\n"), ContainsSubstring("'path:<no-break space>m'"));
  CHECK_THAT(error_of(std::string("m:\0\0", 4)), ContainsSubstring("job.yaml:1: the line holds zero bytes"));
  CHECK_THAT(error_of("model:\n  path: caf\xe9\n"), ContainsSubstring("job.yaml:2: the line is not UTF-8"));
  CHECK_THAT(error_of(std::string(1000, '[') + std::string(1000, ']')),
             ContainsSubstring("too deeply nested"));
  std::string doubling = "a0: &a0 [x]\n";
  for (int i = 1; i < 40; ++i) doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  CHECK_THAT(error_of(doubling), ContainsSubstring("too large"));
}

TEST_CASE("a bad value gives the key and what is allowed") {
  const auto [assignment, message] = GENERATE(values<Case>({
      {"train.epochs", "is not KEY=VALUE"},
      {"train.epochs=[1", "train.epochs: '[1' is invalid YAML"},
      {"train.learning_rate=.nan", "the command line: train.learning_rate: '.nan' is not allowed"},
      {"train.learning_rate=nan", "'nan' is not allowed; give auto, or a number, at least 0"},
      {"adapter.alpha=inf", "'inf' is not allowed"},
      {"adapter.alpha=1e999", "'1e999' is not allowed"},
      {"adapter.dropout=1", "at least 0 and below 1"},
      {"adapter.dropout=0,1", "'0,1' is not allowed"},
      {"adapter.rank=0", "a whole number from 1 to 65536"},
      {"adapter.rank=1.5", "'1.5' is not allowed"},
      {"train.batch_size=99999999999", "give at most 2147483647"},
      {"model.quantization=nf8", "give nf4, fp4, int8 or none"},
      {"model.double_quant=2", "give true or false"},
      {"model.path=[a, b]", "[a, b] is not allowed"},
      {"model.path=caf\xe9", "not UTF-8"},
      {"tokenizer.template_args={messages: []}", "peftrun sets this variable itself"},
      {"tokenizer.template_date=2025-02-29", "a date, such as"},
      {"train.warmup=0.03", "write 3%"},
      {"train.warmup=101%", "from 0% to 100%"},
      {"train.adam_betas=[0.9]", "a list of two numbers"},
      {"train.eval_every=0", "a number of steps (100)"},
      {"distributed.timeout=600", "such as 90s"},
      {"adapter.targets=q_proj,v_proj", "write [q_proj,v_proj]"},
      {"data.eval=1.0", "a share (0.05) or a count"},
      {"data.eval=-3", "a share (0.05) or a count"},
      {"data.columns.promt=q", "data.columns.promt: unknown key; did you mean prompt?"},
      {"data.columns={question: prompt}", "write {prompt: question}"},
      {"data.train={format: text}", "has no path"},
      {"data.train.format=text", "override data.train as a whole"},
      {"data.train={path: a, shard: 2}", "such as {index: 0, count: 4}"},
      {"data.train={path: a, shard: {index: 4, count: 4}}", "shard.index: '4' is too large; give at most 3"},
      {"data.train={path: a, shard: {idx: 1, count: 4}}", "did you mean index?"},
      {"data.train={path: a, sample_by: page}", "give line, paragraph or document"},
      {"data.max_length=1", "none, or a whole number"},
      {"data.train={path: a, colums: {}}", "did you mean columns?"},
  }));
  CHECK_THAT(error_of(minimal(), {assignment}), ContainsSubstring(message));
}

TEST_CASE("all errors are reported at once") {
  const std::string message = error_of(
      "model: {path: m, dtype: int4}\ntrain: {epoch: 2, batch_size: 4, batch_tokens: 99}\n"
      "dpo: {label_smoothing: 0.7, loss: ipo}\noutput: {keep_best: true}\n",
      {"adapter.rank=0", "adapter.alpa=1", "train.seed", "train.objective=dpo"});
  CHECK(message.starts_with("the config has 10 errors:\n  "));
  for (const char* part :
       {"job.yaml:1: model.dtype: 'int4'", "job.yaml:2: train.epoch: unknown key", "cannot be set together",
        "less than 0.5", "only the sigmoid loss", "set data.eval", "adapter.rank: '0'",
        "adapter.alpa: unknown key", "'train.seed' is not KEY=VALUE", "data.train is required"})
    CHECK_THAT(message, ContainsSubstring(part));
}

TEST_CASE("one mistake is one error") {
  const auto [text, assignment] = GENERATE(values<Case>({
      {"modle: {path: m}\ndata: {train: t}", "train.seed=1"},
      {"model: {pth: m}\ndata: {train: t}", "train.seed=1"},
      {"model: m\ndata: {train: t}", "train.seed=1"},
      {"model:\npath: m\ndata: {train: t}", "train.seed=1"},
      {"model.path: m\ndata: {train: t}", "train.seed=1"},
      {"model: {path: [a, b]}\ndata: {train: t}", "train.seed=1"},
      {"data: {train: t}", "model.path=[a"},
      {"data: {train: t}", "model.path"},
      {minimal("output: {keep_best: true}"), "data.eval=-3"},
      {minimal("output: {keep_best: true}"), "data.evl=5%"},
      {minimal("train: {batch_tokens: 9}"), "train.batch_size=none"},
      {minimal("train: {objective: dpo}\ndpo: {label_smoothing: 0.1}"), "dpo.loss=kto_pair"},
  }));
  const std::string message = error_of(text, {assignment});
  CHECK_THAT(message,
             ContainsSubstring(": ") && !ContainsSubstring("\n") && !ContainsSubstring("is required"));
}

TEST_CASE("DPO has its own learning rate, and refuses settings that it cannot honour") {
  const std::string dpo = "train.objective=dpo";
  CHECK(with({dpo}).train->learning_rate == 5e-6);
  CHECK(with({"train.learning_rate=auto", dpo}).train->learning_rate == 5e-6);
  CHECK(with({dpo, "train.learning_rate=2e-4"}).train->learning_rate == 2e-4);
  CHECK_THAT(error_of(minimal(), {dpo, "dpo.label_smoothing=0.5"}), ContainsSubstring("less than 0.5"));
  CHECK_THAT(error_of(minimal(), {dpo, "dpo.label_smoothing=0.1", "dpo.loss=ipo"}),
             ContainsSubstring("dpo.label_smoothing: only the sigmoid loss"));
  CHECK_THAT(error_of(minimal(), {dpo, "data.train_on=all"}), ContainsSubstring("only the last answer"));
}

TEST_CASE("the options of the losses on pairs must fit together") {
  const auto [assignment, cause] = GENERATE(values<Case>({
      {"dpo.loss=[]", "or a list of them"},
      {"dpo.loss=sigmoid,sft", "write [sigmoid,sft]"},
      {"dpo.loss=exo_pair", "set dpo.label_smoothing"},
      {"dpo.loss_weights=[1, 2]", "one weight for each loss"},
      {"dpo.loss_weights=[0]", "a weight above 0"},
      {"dpo.f_alpha=0.3", "no effect"},
      {"dpo.discopop_tau=0.3", "no effect"},
  }));
  const std::string dpo = "train.objective=dpo";
  CHECK_THAT(error_of(minimal(), {dpo, assignment}), ContainsSubstring(cause));
  CHECK_THAT(error_of(minimal(), {dpo, "dpo.loss=[sft, aot]", "dpo.f_divergence=js_divergence"}),
             ContainsSubstring("only for reverse_kl"));
  CHECK_THAT(error_of(minimal(), {"train.objective=simpo", "simpo.label_smoothing=0.5"}),
             ContainsSubstring("less than 0.5"));
}

TEST_CASE("keep_best needs evaluation data") {
  CHECK_THAT(error_of(minimal(), {"output.keep_best=true"}), ContainsSubstring("set data.eval"));
  CHECK(with({"output.keep_best=true", "data.eval=5%"}).output->keep_best);
}

TEST_CASE("a value that asks for nothing is accepted") {
  const Config idle =
      with({"model.base_adapters=[]", "tokenizer.template_args={}",
            "tokenizer.eos_token=", "output.merged=false", "output.keep_best=no", "train.router_aux_loss=0.0",
            "train.objective=sft", "data.train={path: t.jsonl, split: , fraction: 1}"});
  CHECK(to_json(idle) == to_json(with({})));
}

TEST_CASE("only settings that change the result count as differences") {
  Json saved = Json::parse(to_json(with({})).dump());
  CHECK(
      result_differences(saved, with({"train.micro_batch_tokens=8", "train.gradient_checkpointing=no",
                                      "train.eval_every=1", "distributed.kernels=reference", "output.dir=x"}))
          .empty());
  const Strings changes{"train.seed=7", "train.max_steps=3"};
  const Strings expected{"train.max_steps: unset there, 3 here", "train.seed: 42 there, 7 here"};
  CHECK(result_differences(saved, with(changes)) == expected);
  saved.erase("train");
  CHECK(result_differences(saved, with(changes)) == expected);
  const Config everything = load(kEverything);
  CHECK(result_differences(Json::parse(to_json(everything).dump()), everything).empty());
}

TEST_CASE("configs/schema.json is that of the settings table") {
  const fs::path path = "configs/schema.json";
  if (environment_variable("PEFTRUN_UPDATE_DOCS")) {
    StagedFile(path, config::settings_schema()).commit();
    SKIP("the schema was regenerated");
  }
  INFO("To regenerate it: scripts/build && PEFTRUN_UPDATE_DOCS=1 scripts/run test_config");
  CHECK(read_text_file(path) == config::settings_schema());
}

TEST_CASE("docs/config.md shows the settings table") {
  const fs::path path = "docs/config.md";
  const std::string opening = "<!-- Generated from lib/config/settings.cpp. -->\n";
  std::string page = read_text_file(path);
  REQUIRE_THAT(page, ContainsSubstring(opening));
  const size_t begin = page.find(opening) + opening.size();
  const size_t length = page.find("<!-- End of the generated part. -->") - begin;
  if (environment_variable("PEFTRUN_UPDATE_DOCS")) {
    StagedFile(path, page.replace(begin, length, config::settings_reference())).commit();
    SKIP("the page was regenerated");
  }
  INFO("To regenerate it: scripts/build && PEFTRUN_UPDATE_DOCS=1 scripts/run test_config");
  CHECK(page.substr(begin, length) == config::settings_reference());
}

}  // namespace
}  // namespace peftrun
