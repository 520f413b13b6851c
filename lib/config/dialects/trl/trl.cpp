// The files of TRL's command line and scripts, and the alignment handbook's recipes, which extend them.
#include "config/dialects/dialects.hpp"
#include "config/dialects/grpo_keys.hpp"
#include "config/dialects/lora_targets.hpp"
#include "config/dialects/tracker_keys.hpp"
#include "config/dialects/trainer_keys.hpp"
#include "config/dialects/trl/trl_data.hpp"
#include "config/dialects/trl/trl_objectives.hpp"
#include "config/dialects/trl/trl_trainer.hpp"
#include "core/error.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kUnusedByTrl =
    "env config use_flash_attention_2 model_code_revision bnb_4bit_quant_storage padding_value "
    "label_pad_token_id padding_free eval_packing shuffle_dataset preprocessing_num_workers "
    "dataset_batch_size ignore_bias_buffers precompute_ref_* ref_model_mixup_alpha ref_model_sync_steps "
    "f_alpha_divergence_coef discopop_tau generate_during_eval use_logits_to_keep use_num_logits_to_keep "
    "force_use_ref_model model_adapter_name ref_adapter_name sanity_check overwrite_hub_revision "
    // TRL has dropped these.
    "max_prompt_length max_completion_length max_target_length num_of_sequences chars_per_token "
    "gradient_checkpointing_use_reentrant";

constexpr Lacking kTrlLacking{
    "lora_task_type=CAUSAL_LM base_model_revision=main truncation_mode=keep_start truncation_side=right "
    "packing packing_strategy=bfd|ffd loss_weights=1 f_divergence_type=reverse_kl ld_alpha=1 rpo_alpha "
    "use_weighting sync_ref_model reference_free disable_dropout=true is_encoder_decoder system_prompt "
    "min_p"};

constexpr int kKeepAll = 1000000;
constexpr int kLoggingSteps = 10;

class TrlFile {
  using enum Trainer;

 public:
  TrlFile(Keys& keys, Trainer trainer, bool is_gkd, Translation& out)
      : keys_(keys), out_(out), trainer_(trainer), is_gkd_(is_gkd), has_mixer_(keys.peek("dataset_mixer")) {}

  void translate() {
    set_defaults();
    read_model();
    read_adapter();
    read_tokenizer();
    if (!reads_prompts()) read_length();
    out_.batch.examples = batch_factor(keys_, "per_device_train_batch_size per_gpu_train_batch_size", 8) *
                          batch_factor(keys_, "gradient_accumulation_steps", 1);
    read_objective();
    read_training();
    pass_over_trainer_keys(keys_, out_);
    keys_.pass_over(kUnusedByTrl);
    keys_.finish({kTrlLacking, kSamplingLacking, kGrpoLacking, kTrainerLacking});
  }

 private:
  bool reads_prompts() const { return trainer_ == kGrpo || (trainer_ == kDistill && !is_gkd_); }
  bool is_orpo_or_cpo() const { return trainer_ == kOrpo || trainer_ == kSimpo; }

  void set_defaults() {
    const double rate = trainer_ == kSft || is_gkd_ ? 2e-5 : 1e-6;
    const bool balances_experts = !has_mixer_ && !is_orpo_or_cpo() && trainer_ != kDistill;
    const OrderedJson defaults{{"model.quantization", "none"},
                               {"model.double_quant", false},
                               {"adapter.targets", fmt::format(R"(.*\.({}))", kPeftTargets)},
                               {"data.train_on", "completions"},
                               {"data.max_length", 1024},
                               {"data.too_long", "truncate"},
                               {"train.objective", objective_of(trainer_)},
                               {"train.learning_rate", has_mixer_ ? 5e-5 : rate},
                               {"train.schedule", "linear"},
                               {"train.warmup", 0},
                               {"train.router_aux_loss", balances_experts ? "auto" : "0"},
                               {"output.dir", "trainer_output"},
                               {"output.save_every", 500},
                               {"output.keep", kKeepAll}};
    for (const auto& [key, value] : defaults.items()) out_.set_default(key, value);
  }

  void read_model() {
    out_.copy("model.path", keys_.take("model_name_or_path"));
    out_.copy("model.revision", keys_.take("model_revision"));
    out_.copy("train.router_aux_loss", keys_.take("router_aux_loss_coef"));
    if (const Entry cpu = keys_.take_if_on("use_cpu no_cuda")) out_.set("distributed.device", "cpu", *cpu);

    const Entry four_bits = keys_.take_if_on("load_in_4bit");
    const Entry eight_bits = keys_.take_if_on("load_in_8bit");
    if (four_bits && eight_bits) eight_bits->fail("load_in_4bit is on too; keep one");
    if (eight_bits) out_.set("model.quantization", "int8", *eight_bits);
    if (four_bits) {
      out_.set("model.quantization", "nf4", *four_bits);
      out_.copy("model.quantization", keys_.take("bnb_4bit_quant_type"));
      out_.copy("model.double_quant", keys_.take("use_bnb_nested_quant"));
    }
    keys_.pass_over("bnb_4bit_quant_type use_bnb_nested_quant");

    Entry dtype = keys_.take("dtype torch_dtype");
    if (const Entry given = keys_.take("model_init_kwargs")) {
      Keys arguments = keys_.inside(*given);
      if (const Entry own = arguments.take("dtype torch_dtype")) dtype = own;
      out_.copy("model.revision", arguments.take("revision"));
      arguments.pass_over("attn_implementation trust_remote_code use_cache device_map low_cpu_mem_usage");
      arguments.finish();
    }
    keys_.pass_over("ref_model_init_kwargs");
    read_precision(dtype);
  }

  // Mixed precision decides the type of the computation, whatever the weights are loaded as.
  void read_precision(const Entry& dtype) {
    const Entry half = keys_.take_if_on("fp16");
    const Entry brain = keys_.take_if_on("bf16");
    if (half && brain) half->fail("bf16 is on too; keep one");
    const bool is_mixed_by_default = !has_mixer_ && !keys_.peek("bf16");
    out_.set_default("model.dtype", is_mixed_by_default ? "bfloat16" : "float32");
    if (half || brain) {
      out_.set("model.dtype", half ? "float16" : "bfloat16", half ? *half : *brain);
    } else if (!is_mixed_by_default) {
      out_.copy("model.dtype", dtype);
    }
  }

  void read_adapter() {
    out_.copy("adapter.rank", keys_.take("lora_r"));
    out_.copy("adapter.alpha", keys_.take("lora_alpha"));
    out_.copy("adapter.rslora", keys_.take("use_rslora"));
    out_.copy("adapter.modules_to_save", keys_.take("lora_modules_to_save"));
    translate_targets(keys_.take("lora_target_modules"), out_);
    out_.copy("adapter.target_parameters", keys_.take("lora_target_parameters"));
    if (const Entry dora = keys_.take_if_on("use_dora")) out_.set("adapter.type", "dora", *dora);
    read_dropout();
  }

  // The trainers for preferences switch it off. Under GRPO, the run says that it does so too.
  void read_dropout() {
    const bool may_drop = trainer_ == kGrpo || trainer_ == kDistill;
    if (trainer_ == kSft || (may_drop && !keys_.flag("disable_dropout", is_gkd_))) {
      if (trainer_ != kGrpo) out_.set_default("adapter.dropout", 0.05);
      out_.copy("adapter.dropout", keys_.take("lora_dropout"));
    }
    keys_.pass_over("lora_dropout");
  }

  void read_tokenizer() {
    out_.copy("tokenizer.path", keys_.take("tokenizer_name_or_path"));
    out_.copy("tokenizer.eos_token", keys_.take("eos_token"));
    out_.copy("tokenizer.pad_token", keys_.take("pad_token"));
    out_.copy("tokenizer.chat_template", keys_.take("chat_template"));
    if (const Entry file = keys_.take("chat_template_path")) {
      if (!file->text().ends_with(".jinja") && !file->text().ends_with(".j2"))
        refuse(*file,
               "give that tokenizer's template as a .jinja file, and its new tokens as tokenizer.add_tokens");
      out_.copy("tokenizer.chat_template", file);
    }
    if (has_mixer_) {
      out_.set_default("tokenizer.chat_template", "default or zephyr");
      out_.set_default("data.empty_system", true);
    }
    out_.copy("data.empty_system", keys_.take("auto_insert_empty_system_msg"));
  }

  // The earlier scripts, and the earlier spelling, took null for their default.
  void read_length() {
    if (const Entry uncut = keys_.peek_null("max_length"); uncut && !has_mixer_)
      out_.set("data.max_length", is_orpo_or_cpo() ? "512" : "none", *uncut);
    out_.copy("data.max_length", keys_.take("max_length max_seq_length"));
  }

  void read_packing() {
    // The handbook's script packed whatever the recipe said.
    out_.batch.packs = keys_.flag("packing", has_mixer_);
    if (const Entry given = keys_.take("dataset_kwargs")) {
      Keys arguments = keys_.inside(*given);
      // Preparing is what truncates and packs.
      if (const Entry raw = arguments.take_if_on("skip_prepare_dataset")) {
        out_.set("data.max_length", "none", *raw);
        out_.batch.packs = false;
        keys_.pass_over(keys_.peek("max_length max_seq_length"));
      }
      arguments.pass_over("add_special_tokens append_concat_token");
      arguments.finish();
    }
    if (!out_.batch.packs) return keys_.pass_over("packing_strategy");
    if (has_mixer_) out_.set_default("data.too_long", "split");  // Its packing lost no token.
    if (const Entry strategy = keys_.peek("packing_strategy");
        strategy && is_listed(strategy->text(), "bfd_split bfd-requeue"))
      out_.set("data.too_long", "split", keys_.require("packing_strategy"));
  }

  void read_sft() {
    // Naming TRL's formats puts them before Alpaca's, whose rows often have a `text` too.
    const Entry field = keys_.take("dataset_text_field text_column");
    OrderedJson columns{{"text", field ? field->text() : "text"}};
    for (const char* name : {"input_ids", "messages", "conversations", "completion"}) columns[name] = name;
    out_.set_default("data.columns", columns);
    if (columns["text"] != "text") out_.set("data.columns", columns, *field);

    const Entry completions = keys_.take("completion_only_loss");
    if (const Entry answers = keys_.take_if_on("assistant_only_loss")) {
      out_.set("data.train_on", "responses", *answers);
    } else if (completions && !read_as(boolean(), *completions)) {
      out_.set("data.train_on", "all", *completions);
    }
    if (const Entry loss = keys_.take("loss_type"); loss && !is_listed(loss->text(), "nll chunked_nll"))
      refuse(*loss, "give nll");
    read_packing();
  }

  void read_objective() {
    if (has_mixer_ && trainer_ == kDpo && !keys_.peek("optim")) {
      keys_.peek("dataset_mixer")
          ->fail(
              "recipes of this form run DPO with RMSprop by default, which peftrun lacks; add `optim: "
              "adamw_torch`");
    }
    switch (trainer_) {
      case kSft:
        return read_sft();
      case kDpo:
        return translate_trl_dpo(keys_, /*smooths_sigmoid=*/has_mixer_, out_);
      case kKto:
        return translate_trl_kto(keys_, out_);
      case kOrpo:
        return translate_trl_orpo(keys_, out_);
      case kSimpo:
        return translate_trl_cpo(keys_, out_);
      case kDistill:
        return is_gkd_ ? translate_trl_gkd(keys_, out_) : translate_trl_distillation(keys_, out_);
      case kGrpo:
        return translate_trl_grpo(keys_, out_);
    }
  }

  // KTO shuffles its rows itself, and the trainers that read prompts go by shuffle_dataset.
  void read_order() {
    if (trainer_ == kKto || reads_prompts()) return keys_.pass_over("train_sampling_strategy");
    if (const Entry order = keys_.take("train_sampling_strategy"); order && order->text() == "sequential") {
      out_.set("data.shuffle", keys_.flag("shuffle_dataset"), *order);
    } else if (order && order->text() != "random") {
      keys_.pass_over(order);
    }
  }

  void read_training() {
    translate_optimizer(keys_, keys_.take("optim"), out_);
    translate_neftune(keys_.take("neftune_noise_alpha"), out_);
    if (const Entry unclipped = keys_.peek_null("max_grad_norm"))
      out_.set("train.max_grad_norm", 0, *unclipped);
    translate_schedule(keys_, keys_.take("lr_scheduler_type"), out_);
    const RunLength length(keys_, "num_train_epochs", 3, out_);
    translate_saving(keys_, length, out_);
    translate_logging(keys_, length, out_);
    read_order();
    const bool evaluates = read_evaluation(length);
    translate_trl_data(keys_, (has_mixer_ && keys_.flag("do_eval")) || evaluates, out_);
    keys_.pass_over("do_eval eval_steps");
  }

  bool read_evaluation(const RunLength& length) {
    const Entry given = keys_.take("eval_strategy evaluation_strategy");
    const std::string strategy = given ? strategy_of(*given) : "no";
    if (strategy == "no") return false;
    Entry steps = strategy == "steps" ? keys_.take("eval_steps") : std::nullopt;
    if (strategy == "steps" && (!steps || is_off(steps->node()))) steps = keys_.take("logging_steps");
    const OrderedJson usual = strategy == "steps" ? OrderedJson(kLoggingSteps) : OrderedJson("1epoch");
    out_.set("train.eval_every", steps ? length.interval(*steps) : usual, steps ? *steps : *given);
    return true;
  }

  Keys& keys_;
  Translation& out_;
  Trainer trainer_;
  bool is_gkd_;
  bool has_mixer_;  // The handbook's earlier form, whose scripts had defaults of their own.
};

}  // namespace

void translate_trl(const Node& root, const std::filesystem::path& file, std::optional<Trainer> objective,
                   Translation& out) {
  Keys keys(root, out.unused, out.errors);
  const TrainerChoice choice =
      objective ? TrainerChoice{*objective, "of train.objective"} : choose_trainer(keys, file);
  const bool by_gkd = choice.trainer == Trainer::kDistill && is_gkd(keys, file);
  out.title = fmt::format(
      "{} for {}, because {}",
      keys.peek("dataset_mixer dataset_mixture") ? "an alignment-handbook recipe" : "a TRL config",
      by_gkd ? "GKD" : title_of(choice.trainer), choice.reason);
  if (!keys.flag("use_peft")) {
    throw InputError(
        "{}: without `use_peft: true` it asks to train every weight, and peftrun trains adapters; add that",
        file.string());
  }
  TrlFile(keys, choice.trainer, by_gkd, out).translate();
}

}  // namespace peftrun::config
