// What becomes of LlamaFactory's keys. tests/e2e/test_llamafactory.py checks the rows and the templates.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "config/dialects/dialects.hpp"
#include "config/load.hpp"
#include "core/files/scratch_folder.hpp"
#include "tests/refusal.hpp"

namespace peftrun {
namespace {

constexpr const char* kFactoryDatasets = R"({
  "file": {"file_name": "rows.json", "file_sha1": "0"},
  "hub": {"hf_hub_url": "a/b", "ms_hub_url": "c/d", "subset": "en", "split": "sft", "columns": {"prompt": "p"}},
  "pairs": {"hf_hub_url": "a/b", "ranking": true, "columns": {"prompt": "p", "chosen": "c", "rejected": "r"}},
  "labelled": {"hf_hub_url": "a/b", "columns": {"prompt": "p", "response": "r", "kto_tag": "good"}},
  "sliced": {"file_name": "rows.json", "split": "train[:5]"},
  "sampled": {"file_name": "rows.json", "num_samples": 5},
  "pictures": {"file_name": "rows.json", "columns": {"images": "images"}},
  "openai": {"file_name": "rows.json", "formatting": "openai"},
  "script": {"script_url": "load"},
  "lost": {"file_name": "lost.json"}})";

struct FactoryFolder {
  FactoryFolder() {
    folder.write("dataset_info.json", kFactoryDatasets);
    folder.write("rows.json", "[]");
  }

  std::string text() const {
    return "model_name_or_path: m\ndataset: file\ndataset_dir: " + folder.path().string() + "\n";
  }

  // The overrides are in the tool's spelling.
  Json settings(const std::vector<std::string>& overrides) const {
    const Config config = load_config(folder.write("job.yaml", text()), overrides);
    const Json all = to_json(config);
    CHECK(result_differences(all, load_config(folder.write("ours.yaml", to_yaml(config)), {})).empty());
    return all;
  }

  ScratchFolder folder;
};

TEST_CASE_METHOD(FactoryFolder, "LlamaFactory's keys and defaults become ours") {
  const std::vector<std::pair<std::vector<std::string>, const char*>> cases{
      {{},
       R"({"/adapter/rank": 8, "/adapter/alpha": 16, "/model/quantization": "none", "/data/max_length": 2048,
           "/train/learning_rate": 5e-5, "/train/epochs": 3, "/train/batch_size": 8})"},
      {{"lora_rank=32", "lora_target=q_proj, v_proj", "additional_target=norm", "use_dora=true"},
       R"({"/adapter/alpha": 64, "/adapter/targets": ["q_proj", "v_proj"], "/adapter/modules_to_save": ["norm"],
           "/adapter/type": "dora"})"},
      {{"quantization_bit=4", "quantization_type=fp4", "double_quantization=false", "fp16=true"},
       R"({"/model/quantization": "fp4", "/model/double_quant": false, "/model/dtype": "float16"})"},
      {{"quantization_bit=8", "loraplus_lr_ratio=16", "val_size=0.1", "eval_strategy=steps", "eval_steps=7"},
       R"({"/model/quantization": "int8", "/train/loraplus_ratio": 16, "/data/eval": 0.1, "/train/eval_every": 7})"},
      {{"stage=pt", "dataset=hub", "max_samples=9", "cutoff_len=10", "template=llama3"},
       R"({"/data/train/0": {"path": "a/b", "subset": "en", "split": "sft[:9]", "format": "text",
                             "columns": {"text": "p"}},
           "/data/too_long": "split", "/train/batch_tokens": 80, "/tokenizer/eos_token": "<|end_of_text|>"})"},
      {{"stage=dpo", "dataset=pairs", "pref_beta=0.3", "pref_loss=ipo", "lora_dropout=0.1"},
       R"({"/train/objective": "dpo", "/dpo/beta": 0.3, "/dpo/loss": "ipo", "/adapter/dropout": 0})"},
      {{"stage=dpo", "dataset=pairs", "pref_loss=hinge", "pref_ftx=0.5"},
       R"({"/dpo/loss": ["hinge", "sft"], "/dpo/loss_weights": [1, 0.5]})"},
      {{"stage=dpo", "dataset=pairs", "pref_loss=orpo", "pref_beta=0.3"},
       R"({"/train/objective": "orpo", "/orpo/beta": 0.3, "/orpo/sft_on": "answer"})"},
      {{"stage=dpo", "dataset=pairs", "pref_loss=simpo", "simpo_gamma=1"},
       R"({"/train/objective": "simpo", "/simpo/beta": 0.1, "/simpo/gamma": 1, "/simpo/sft_weight": 0})"},
      {{"stage=kto", "dataset=labelled", "pref_beta=0.3", "kto_rejected_weight=2", "packing=true"},
       R"({"/train/objective": "kto", "/kto/beta": 0.3, "/kto/undesirable_weight": 2, "/train/batch_tokens": null})"},
      {{"pissa_init=true", "pissa_iter=4", "neftune_noise_alpha=5"},
       R"({"/adapter/init": "pissa", "/train/neftune_alpha": 5})"},
      {{"adapter_name_or_path=a,b"}, R"({"/model/base_adapters": ["a"], "/adapter/init_from": "b"})"},
      {{"adapter_name_or_path=a,b", "create_new_adapter=true"},
       R"({"/model/base_adapters": ["a", "b"], "/adapter/init_from": null})"},
      {{"add_tokens=<a>,<b>", "train_on_prompt=true"},
       R"({"/tokenizer/add_tokens": ["<a>", "<b>"], "/adapter/modules_to_save": ["embed_tokens", "lm_head"],
           "/data/train_on": "all"})"},
      {{"dataset_dir=ONLINE", "dataset=x/y", "eval_dataset=x/z"},
       R"({"/data/train/0/path": "x/y", "/data/eval/0/path": "x/z", "/data/eval/0/split": "train"})"}};
  for (const auto& [overrides, expected] : cases) {
    const Json found = settings(overrides);
    const Json wanted = Json::parse(expected);
    for (const auto& [pointer, value] : wanted.items()) {
      INFO(pointer << " is " << found.at(Json::json_pointer(pointer)).dump());
      CHECK((found.at(Json::json_pointer(pointer)) == value));
    }
  }
}

TEST_CASE_METHOD(FactoryFolder, "LlamaFactory's machinery is listed") {
  const std::string file =
      text() + "use_unsloth: true\ndeepspeed: ds.json\npref_beta: 0.2\npissa_init: false";
  std::vector<std::string> unused =
      config::translate(config::parse_yaml_file(file, "job.yaml"), "job.yaml", std::nullopt).unused;
  std::ranges::sort(unused);
  CHECK(unused == std::vector<std::string>{"deepspeed", "file.file_sha1", "pref_beta", "use_unsloth"});
}

TEST_CASE_METHOD(FactoryFolder, "what peftrun lacks of LlamaFactory is refused by name") {
  const std::vector<std::pair<std::vector<std::string>, const char*>> cases{
      {{"stage=rm"}, "give sft, pt, dpo or kto"},
      {{"stage=kto"}, "its columns lack 'kto_tag'"},
      {{"dataset=labelled"}, "set `stage: kto`"},
      {{"stage=kto", "dataset=labelled", "pref_ftx=0.5"}, "pref_ftx"},
      {{"finetuning_type=full"}, "give lora"},
      {{"quantization_bit=4", "quantization_method=hqq"}, "quantization_method: 'hqq'"},
      {{"use_galore=true"}, "use_galore"},
      {{"mix_strategy=interleave_over"}, "mix_strategy"},
      {{"template=intern2"}, "template: 'intern2'"},
      {{"default_system=Hi"}, "default_system"},
      {{"stage=dpo", "dataset=pairs", "pref_loss=kto_pair"}, "give sigmoid, hinge"},
      {{"stage=dpo", "dataset=pairs", "ld_alpha=0.5"}, "pass dpo.ld_alpha"},
      {{"tokenized_path=" + folder.path().string()}, "tokenized_path"},
      {{"lora_rnak=4"}, "did you mean lora_rank?"},
      {{"dataset_dir=REMOTE:a/b"}, "hf download"},
      {{"dataset_dir=nowhere"}, "there is no nowhere/dataset_info.json"},
      {{"dataset=fiel"}, "no data set 'fiel'; did you mean file?"},
      {{"stage=dpo"}, "DPO needs pairs"},
      {{"dataset=pairs"}, "set `stage: dpo`"},
      {{"dataset=hub"}, "its columns lack 'response'"},
      {{"dataset=sliced", "max_samples=2"}, "cannot narrow"},
      {{"dataset=sampled"}, "sampled.num_samples"},
      {{"dataset=pictures"}, "pictures.columns.images"},
      {{"dataset=openai"}, "openai.formatting"},
      {{"dataset=script"}, "script.script_url"},
      {{"dataset=lost"}, "lost.json; correct the name"}};
  for (const auto& each : cases)
    CHECK_THAT(refusal_of([&] { settings(each.first); }), Catch::Matchers::ContainsSubstring(each.second));
}

}  // namespace
}  // namespace peftrun
