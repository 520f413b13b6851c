#include "config/dialects/llamafactory/llamafactory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "config/dialects/dataset_entry.hpp"
#include "config/dialects/llamafactory/comma_list.hpp"
#include "config/dialects/llamafactory/dataset_info.hpp"
#include "config/dialects/llamafactory/named_templates.hpp"
#include "config/dialects/llamafactory/preference_keys.hpp"
#include "config/dialects/lora_targets.hpp"
#include "config/dialects/tracker_keys.hpp"
#include "config/dialects/trainer_keys.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kFactoryMarks =
    "stage finetuning_type template dataset cutoff_len lora_rank lora_target adapter_name_or_path";

// None of these changes the adapter, beyond rounding and the random order of the examples.
constexpr std::string_view kFactoryMachinery =
    // Kernels, memory and launchers.
    "flash_attn use_unsloth use_unsloth_gc enable_liger_kernel use_v1_kernels use_reentrant_gc "
    "disable_gradient_checkpointing upcast_layernorm upcast_lmhead_output use_kv_cache offload_folder "
    "quantization_device_map use_kt kt_weight_path kt_expert_checkpoint_path use_mca use_hyper_parallel "
    "hyper_parallel_args master_addr master_port resources_per_worker placement_strategy "
    // Files and loading.
    "cache_dir hf_hub_token ms_hub_token om_hub_token use_fast_tokenizer overwrite_cache preprocessing_* "
    "data_shared_file_system streaming buffer_size "
    // Logs and metrics.
    "plot_loss print_param_status compute_accuracy eval_on_each_dataset do_eval use_swanlab swanlab_* "
    "enable_torch_profiler profiler_* profile_modules "
    // Media and their towers, which text never reaches.
    "media_dir image_* video_* audio_* use_audio_in_video crop_to_patches freeze_vision_tower "
    "freeze_multi_modal_projector "
    // Generation.
    "do_sample temperature top_p top_k num_beams eval_num_beams max_length max_new_tokens repetition_penalty "
    "length_penalty skip_special_tokens infer_dtype vllm_* sglang_* "
    // The settings of methods and stages that are off.
    "freeze_trainable_* freeze_extra_modules oft_* module_dropout galore_* apollo_* badam_* pissa_iter "
    "pissa_convert asft_alpha eaft_alpha loraplus_lr_embedding fp8_* kt_lora_* kto_* ppo_* reward_model* "
    "simpo_gamma";

constexpr Lacking kFactoryLacking{
    "use_llama_pro use_galore use_apollo use_badam use_adam_mini use_muon use_dft_loss "
    "use_asft_loss use_eaft_loss fp8 rope_scaling shift_attn mixture_of_depths train_from_scratch "
    "freeze_language_model split_special_tokens new_special_tokens_config init_special_tokens=noise_init "
    "adapter_folder kt_use_lora_experts ignore_pad_token_for_loss=true"};
constexpr Lacking kFactoryMixing{"mix_strategy=concat interleave_probs",
                                 "remove it to train on all rows of each data set, shuffled together"};
constexpr Lacking kFactoryPrediction{"predict_with_generate", "remove it, and set eval.scorers"};

Stage read_stage(Keys& keys) {
  const Entry stage = keys.take("stage");
  if (!stage || stage->text() == "sft") return Stage::kSft;
  if (!is_listed(stage->text(), "pt dpo kto")) refuse(*stage, "give sft, pt, dpo or kto");
  if (stage->text() == "pt") return Stage::kPretraining;
  return stage->text() == "dpo" ? Stage::kDpo : Stage::kKto;
}

class FactoryFile {
 public:
  FactoryFile(Keys& keys, Translation& out)
      : keys_(keys), out_(out), stage_(read_stage(keys)), trainer_(factory_trainer(keys, stage_)) {}

  void translate() {
    if (const Entry method = keys_.take("finetuning_type"); method && method->text() != "lora")
      refuse(*method, "peftrun trains adapters, so give lora");
    out_.title = fmt::format("a LlamaFactory config for {}",
                             stage_ == Stage::kPretraining ? "pretraining" : title_of(trainer_));
    set_defaults();
    read_model();
    read_new_tokens();
    read_adapter();
    read_objective();
    translate_factory_template(keys_, stage_, out_);
    read_data();
    read_training();
    pass_over_trainer_keys(keys_, out_);
    keys_.pass_over(kFactoryMachinery);
    keys_.finish({kFactoryLacking, kFactoryPreferenceLacking, kFactoryLengthWeight, kFactoryMixing,
                  kFactoryPrediction, kTrainerLacking});
  }

 private:
  void set_defaults() {
    const OrderedJson defaults{{"model.quantization", "none"},
                               {"data.ignore", OrderedJson::array({"*"})},
                               {"data.max_length", 2048},
                               {"data.too_long", "truncate"},
                               {"train.objective", objective_of(trainer_)},
                               {"train.learning_rate", 5e-5},
                               {"train.schedule", "linear"},
                               {"train.warmup", 0},
                               {"output.dir", "trainer_output"},
                               {"output.save_every", 500},
                               {"output.keep", 1000000}};
    for (const auto& [key, value] : defaults.items()) out_.set_default(key, value);
  }

  void read_model() {
    out_.copy("model.path", keys_.take("model_name_or_path"));
    out_.copy("model.revision", keys_.take("model_revision"));
    out_.copy("train.router_aux_loss", keys_.take("moe_aux_loss_coef"));
    if (const Entry cpu = keys_.take_if_on("use_cpu")) out_.set("distributed.device", "cpu", *cpu);
    for (const char* const name : {"fp16", "bf16", "pure_bf16"}) {
      if (const Entry given = keys_.take_if_on(name))
        out_.set("model.dtype", given->key() == "fp16" ? "float16" : "bfloat16", *given);
    }
    if (keys_.flag("pure_bf16")) out_.notices.emplace_back("the adapter stays in float32 under pure_bf16");
    if (const Entry bits = keys_.take("quantization_bit"); bits && !is_off(bits->node()))
      read_quantization(*bits);
    keys_.pass_over("quantization_method quantization_type double_quantization");
  }

  void read_quantization(const Value& bits) {
    if (const Entry method = keys_.take("quantization_method");
        method && !is_listed(method->text(), "bnb bitsandbytes"))
      refuse(*method, "give bnb");
    const int64_t count = read_as(integer(1), bits);
    if (count != 4 && count != 8) refuse(bits, "give 4 or 8");
    out_.set("model.quantization", count == 4 ? "nf4" : "int8", bits);
    if (count == 8) return;
    out_.copy("model.quantization", keys_.take("quantization_type"));
    out_.copy("model.double_quant", keys_.take("double_quantization"));
  }

  void read_new_tokens() {
    std::vector<std::string> tokens = comma_list(keys_.take("add_tokens"));
    for (const std::string& token : comma_list(keys_.take("add_special_tokens"))) tokens.push_back(token);
    if (tokens.empty()) return;
    out_.set("tokenizer.add_tokens", tokens, *keys_.peek("add_tokens add_special_tokens"));
    out_.notices.emplace_back(
        "new tokens start at the mean embedding without noise, and none is marked as special");
  }

  // LlamaFactory trains the last of the earlier adapters further, and merges the others.
  bool read_earlier_adapters() {
    const Entry given = keys_.take("adapter_name_or_path");
    std::vector<std::string> frozen = comma_list(given);
    if (frozen.empty()) return false;
    // It cannot merge into a quantized model, and then makes no new adapter.
    const bool continues = out_.settings.contains("model.quantization") || !keys_.flag("create_new_adapter");
    if (continues) {
      out_.set("adapter.init_from", frozen.back(), *given);
      frozen.pop_back();
    }
    if (!frozen.empty()) out_.set("model.base_adapters", frozen, *given);
    if (continues && (trainer_ == Trainer::kDpo || trainer_ == Trainer::kKto)) {
      out_.notices.emplace_back(
          "the reference model includes the adapter that is trained further, where LlamaFactory's lacks it");
    }
    return continues;
  }

  void read_adapter() {
    if (!read_earlier_adapters()) read_new_adapter();
    if (trainer_ == Trainer::kSft) out_.copy("adapter.dropout", keys_.take("lora_dropout"));
    out_.copy("train.loraplus_ratio", keys_.take("loraplus_lr_ratio"));
    keys_.pass_over(
        "create_new_adapter lora_rank lora_alpha lora_dropout lora_target additional_target use_rslora "
        "use_dora pissa_init resize_vocab");
  }

  void read_new_adapter() {
    const int64_t rank = keys_.number_or("lora_rank", integer(1, 65536), int64_t{8});
    out_.set_default("adapter.rank", rank);
    out_.set_default("adapter.alpha", 2 * rank);
    if (const Entry alpha = keys_.take("lora_alpha"); alpha && !is_off(alpha->node()))
      out_.copy("adapter.alpha", alpha);
    out_.copy("adapter.rslora", keys_.take("use_rslora"));
    if (const Entry dora = keys_.take_if_on("use_dora")) out_.set("adapter.type", "dora", *dora);
    if (const Entry pissa = keys_.take_if_on("pissa_init")) out_.set("adapter.init", "pissa", *pissa);

    const Entry resizes = keys_.take_if_on("resize_vocab");
    if (const Entry saved = keys_.take("additional_target")) {
      out_.set("adapter.modules_to_save", comma_list(saved), *saved);
    } else if (resizes || out_.settings.contains("tokenizer.add_tokens")) {
      out_.set("adapter.modules_to_save", OrderedJson::array({"embed_tokens", "lm_head"}),
               resizes ? *resizes : *keys_.peek("add_tokens add_special_tokens"));
    }
    const Entry targets = keys_.take("lora_target");
    if (const std::vector<std::string> names = comma_list(targets);
        names.empty() || names == std::vector<std::string>{"all"}) {
      out_.set_default("adapter.targets", plain_linear_layers(out_));
    } else {
      out_.set("adapter.targets", names, *targets);
    }
  }

  void read_objective() {
    translate_factory_preferences(keys_, trainer_, out_);
    if (stage_ == Stage::kSft) {
      const Entry all = keys_.take_if_on("train_on_prompt");
      const Entry last = keys_.take_if_on("mask_history");
      if (all && last) all->fail("mask_history is on too; keep one");
      if (all || last) out_.set("data.train_on", all ? "all" : "last_response", all ? *all : *last);
    }
    keys_.pass_over("train_on_prompt mask_history");
  }

  void read_data() {
    if (const Entry stored = keys_.peek("tokenized_path")) {
      std::error_code absent;
      if (!std::filesystem::is_empty(stored->text(), absent) && !absent)
        refuse(*stored, "LlamaFactory would train on the rows in that folder; remove it to read `dataset`");
    }
    translate_factory_datasets(keys_, stage_, out_);
    if (const Entry size = keys_.take("val_size"); size && !is_off(size->node())) {
      if (keys_.peek("eval_dataset")) size->fail("eval_dataset is set too; keep one");
      out_.set("data.eval", held_out(size), *size);
    }
    if (const Entry ordered = keys_.take_if_on("disable_shuffling"))
      out_.set("data.shuffle", false, *ordered);
    out_.copy("data.max_length", keys_.take("cutoff_len"));
    read_packing();
    keys_.pass_over("tokenized_path packing neat_packing");
  }

  void read_packing() {
    const bool is_text = stage_ == Stage::kPretraining;
    const bool is_neat = stage_ == Stage::kSft && keys_.flag("neat_packing");
    out_.batch.packs = trainer_ == Trainer::kSft && (keys_.flag("packing", is_text) || is_neat);
    if (out_.batch.packs && is_text) out_.set_default("data.too_long", "split");
    if (out_.batch.packs && !is_neat)
      out_.notices.emplace_back("packed examples do not attend to each other, unlike in LlamaFactory");
    if (!is_text) {
      out_.notices.emplace_back(
          "an example over cutoff_len loses its end, where LlamaFactory shortens its prompt too");
    }
  }

  void read_training() {
    translate_optimizer(keys_, keys_.take("optim"), out_);
    translate_neftune(keys_.take("neftune_noise_alpha"), out_);
    translate_schedule(keys_, keys_.take("lr_scheduler_type"), out_);
    const RunLength length(keys_, "num_train_epochs", 3, out_);
    translate_saving(keys_, length, out_);
    translate_logging(keys_, length, out_);
    out_.batch.examples = batch_factor(keys_, "per_device_train_batch_size", 8) *
                          batch_factor(keys_, "gradient_accumulation_steps", 1);
    const Entry strategy = keys_.take("eval_strategy evaluation_strategy");
    if (strategy && strategy_of(*strategy) == "steps") {
      Entry steps = keys_.take("eval_steps");
      if (!steps) steps = keys_.take("logging_steps");
      out_.set("train.eval_every", steps ? length.interval(*steps) : OrderedJson(500),
               steps.value_or(*strategy));
    } else if (strategy && strategy_of(*strategy) == "epoch") {
      out_.set("train.eval_every", "1epoch", *strategy);
    }
    keys_.pass_over("eval_steps");
  }

  Keys& keys_;
  Translation& out_;
  Stage stage_;
  Trainer trainer_;
};

}  // namespace

bool is_llamafactory(const Node& root) {
  return root.find("use_peft") == nullptr && std::ranges::any_of(root.children, [](const Node& key) {
           return is_listed(key.name, kFactoryMarks);
         });
}

void translate_llamafactory(const Node& root, Translation& out) {
  Keys keys(root, out.unused, out.errors);
  FactoryFile(keys, out).translate();
}

}  // namespace peftrun::config
