// axolotl's files. Their data sets are in axolotl_data.cpp, and their objectives in axolotl_objectives.cpp.
#include "config/dialects/axolotl/axolotl_data.hpp"
#include "config/dialects/axolotl/axolotl_objectives.hpp"
#include "config/dialects/dialects.hpp"
#include "config/dialects/lora_targets.hpp"
#include "config/dialects/tracker_keys.hpp"
#include "config/dialects/trainer_keys.hpp"
#include "core/error.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kUnusedByAxolotl =
    // Loading.
    "strict cls_model_config tokenizer_type tokenizer_use_fast tokenizer_legacy "
    "tokenizer_save_jinja_files is_* device device_map max_memory gpu_memory_limit lora_on_cpu "
    "qlora_sharded_model_loading experimental_skip_move_to_device embeddings_skip_upcast hf_use_auth_token "
    "peft_autocast_adapter_dtype peft_layers_pattern lora_fan_in_fan_out resize_token_embeddings_to_32x "
    "mean_resizing_embeddings quantize_moe_experts merge_method eot_tokens ple_cpu_offload float32 float16 "
    "torch_dtype gptq* "
    // Kernels, memory and devices.
    "attention flash_* xformers_attention sdp_attention eager_attention sage_attention flex_* "
    "experts_implementation use_kernels use_scattermoe use_sonicmoe unsloth_* lora_mlp_kernel "
    "lora_qkv_kernel lora_o_kernel lora_embedding_kernel cut_cross_entropy* chunked_cross_entropy* "
    "tiled_mlp* "
    "layer_offloading deepcompile dp_* world_size heads_k_stride ring_attn_func gc_* use_ray "
    "resources_per_worker torchdistx_path dpo_use_liger_kernel dpo_padding_free precompute_ref_log_probs "
    "selective_checkpointing sdpa_varlen fused_attn_kernel large_head_attention gemma4_hybrid_attn_impl "
    "llama4_linearized_experts fp32_norm* lora_fp32_gradients fa_varlen_kwargs_in_collator autotune_* "
    "expert_backend moe_grouped_backend moe_dequant_chunk_size moe_bnb_fast use_dsv4_kernels dsv4_* "
    "use_glm_dsa_kernels expert_parallel_size expert_parallel_backend expert_parallel_num_* "
    "expert_parallel_fallback_on_unsupported expert_parallel_save_dispatch expert_parallel_dispatch_chunks "
    // Preparing and padding examples.
    "dataset_prepared_path dataset_processes dataset_keep_in_memory num_dataset_shards_to_save "
    "skip_prepare_dataset push_dataset_to_hub preprocess_iterable streaming* pretrain_multipack_* "
    "shuffle_merged_datasets shuffle_before_merging_datasets pad_to_sequence_len sample_packing_* "
    "eval_sample_packing batch_flattening multipack_real_batches total_num_tokens total_supervised_tokens "
    "balance_labels label_balance_window_optim_steps "
    // Evaluation, trackers and checkpoints.
    "eval_batch_size eval_sequence_len eval_table_* eval_max_new_tokens eval_causal_lm_metrics "
    "do_causal_lm_eval do_bench_eval bench_* generate_samples num_generation_samples generation_* "
    "loss_watchdog_* profiler_* use_wandb use_mlflow use_comet use_tensorboard use_trackio use_otel_metrics "
    "otel_* mlflow_* hf_mlflow_* comet_* lm_eval_* use_swanlab swanlab_* do_eval gradio_* "
    "auto_resume_from_checkpoints save_first_step dynamic_checkpoint axolotl_config_path export "
    // Details of features that are off, or refused by their main key.
    "dataset_shard_idx loraplus_lr_embedding relora_warmup_steps relora_anneal_steps relora_prune_* "
    "relora_cpu_offload "
    "lisa_step_interval lisa_layers_attribute eaft_* pose_* lr_div_factor "
    "adam_beta3 adam_epsilon2 dion_* qgalore_* trl vllm ebft simpo_gamma cpo_alpha kto_* "
    "center_rewards_coefficient pretraining_sample_concatenation freeze_mm_modules processor_kwargs image_* "
    "kd_* role_boundaries processor_config mixlora_* nvfp4_merge_aware_start_step "
    // One of its examples has this, and it never reads it.
    "test_value "
    // axolotl has dropped these.
    "max_packed_sequence_len max_prompt_len lora_out_dir dpo_use_logits_to_keep dpo_generate_during_eval";

constexpr Lacking kAxolotlLacking{
    "fp8* qat quantization nf4_backend=bitsandbytes nonexpert_quantization=none|bf16 gemma4_fp8_nonexpert "
    "gemma4_nf4_nonexpert nvfp4_merge_aware expert_parallel_token_capacity diffusion_lm dpo_ld_alpha=1 "
    "rope_scaling s2_attention scaling_softmax* use_pose model_kwargs overrides_of_model_kwargs "
    "trainer_cls reinit_weights peft peft_layer_replication "
    "peft_trainable_token_indices peft_ensure_weight_tying relora relora_steps jagged_restart_* "
    "lisa_n_layers unfrozen_parameters added_tokens_overrides fix_untrained_tokens shrink_embeddings "
    "use_eaft embedding_lr* lr_groups lr_quadratic_warmup cosine_constant_lr_ratio "
    "reward_model process_reward_model num_labels pretraining_dataset use_onebitllms "
    "min_sample_len=0|1|2 default_system_message dpo_use_weighting dpo_norm_loss "
    "dpo_loss_weights=1 rpo_alpha orpo_alpha lora_rank_pattern lora_alpha_pattern"};
constexpr Lacking kMergedShards{"dataset_shard_num=0|1",
                                "give `shards` and `shards_idx` in each entry of `datasets` instead"};
constexpr Lacking kSequenceGroups{"context_parallel", "give its size as context_parallel_size instead"};

// These bring kernels, ways to use devices, or trackers.
constexpr std::string_view kUnusedPlugins =
    "liger.* cut_cross_entropy.* kernels.* fla_sm120_shim.* expert_parallel.* context_parallel.* lm_eval.* "
    "swanlab.*";

void read_model(Keys& keys, Translation& out) {
  const Value model = keys.require("base_model");
  out.copy("model.path", model);
  out.copy("model.revision", keys.take("revision_of_model model_revision"));
  if (const Entry config = keys.take("base_model_config"); config && config->text() != model.text())
    refuse(*config, "remove it, and put that config.json in the model's folder");
  const Entry head = keys.take("type_of_model model_type");
  if (head && head->text().ends_with("Classification")) refuse(*head, "give AutoModelForCausalLM");
  keys.pass_over(head);
  if (const Entry given = keys.take("overrides_of_model_config model_config")) {
    Keys changes = keys.inside(*given);
    if (const Entry routed = changes.take_if_on("output_router_logits")) {
      out.set("train.router_aux_loss", "auto", *routed);
      out.copy("train.router_aux_loss", changes.take("router_aux_loss_coef"));
    }
    changes.pass_over("router_aux_loss_coef use_cache");
    changes.finish({{"*", "remove it, and make the change in a local copy of the model's config.json"}});
  }
  if (const Entry plugins = keys.take("plugins")) {
    constexpr std::string_view kPackage = "axolotl.integrations.";
    for (const Value& plugin : items_of(*plugins)) {
      const std::string_view name = plugin.text();
      if (!name.starts_with(kPackage) || !is_listed(name.substr(kPackage.size()), kUnusedPlugins))
        out.errors.attempt([&] { refuse(plugin, "remove it to train without it"); });
    }
    keys.pass_over(plugins);
  }
}

// A multimodal model trains as a text model, whose towers stay frozen.
void read_towers(Keys& keys, Translation& out) {
  if (const Entry processor = keys.take("processor_type"); processor && !is_off(processor->node()))
    refuse(*processor, "it trains on text alone, so remove the key if the data has no images or audio");
  const Entry unfrozen = keys.peek("unfrozen_parameters");
  std::vector<std::string> patterns = texts_of(unfrozen);
  std::erase(patterns, "^lm_head.*");
  if (patterns != std::vector<std::string>{"^model.language_model.*"}) return;  // Others are refused.
  keys.pass_over("unfrozen_parameters");
  // axolotl matches the patterns after PEFT has put `base_model.model.` before every name.
  out.notices.emplace_back(
      "unfrozen_parameters is taken to freeze the towers and train the adapter, where axolotl 0.21 freezes "
      "the adapter too");
}

// These tell transformers how to load a quantized checkpoint. Dequantizing it at once gives the same weights.
void read_checkpoint_format(Keys& keys, Translation& out) {
  const Entry format = keys.take("model_quantization_config");
  if (!format || is_off(format->node())) return keys.pass_over("model_quantization_config_kwargs");
  if (!is_listed(format->text(), "Mxfp4Config FineGrainedFP8Config"))
    refuse(*format, "give Mxfp4Config or FineGrainedFP8Config, or remove it");
  keys.pass_over(format);
  bool dequantizes = false;
  if (const Entry given = keys.take("model_quantization_config_kwargs")) {
    Keys arguments = keys.inside(*given);
    dequantizes = arguments.flag("dequantize");
    arguments.pass_over(arguments.peek("dequantize"));
    arguments.finish({{"*", "remove it, since the checkpoint's quantization_config says how it is stored"}});
  }
  if (dequantizes) return;
  out.notices.push_back(fmt::format(
      "{} quantizes nothing here: a checkpoint keeps the format that it is stored in", format->text()));
}

// `qlora` quantizes to 4 bits, and `lora` only to 8.
void read_quantization(Keys& keys, const Value& adapter, Translation& out) {
  const Entry four_bits = keys.take("load_in_4bit");
  const bool has_four_bits = four_bits && read_as(boolean(), *four_bits);
  const Entry eight_bits = keys.take_if_on("load_in_8bit");
  if (adapter.text() == "qlora") {
    if (eight_bits) eight_bits->fail("`adapter: qlora` asks for 4 bits; keep one");
    if (four_bits && !has_four_bits)
      four_bits->fail("`adapter: qlora` needs it; switch it on, or give `adapter: lora`");
    out.set("model.quantization", "nf4", four_bits.value_or(adapter));
    if (const Entry given = keys.take("bnb_config_kwargs")) {
      Keys bnb = keys.inside(*given);
      out.copy("model.quantization", bnb.take("bnb_4bit_quant_type"));
      out.copy("model.double_quant", bnb.take("bnb_4bit_use_double_quant"));
      bnb.pass_over(
          "bnb_4bit_compute_dtype bnb_4bit_quant_storage llm_int8_threshold llm_int8_has_fp16_weight");
      bnb.finish({{"llm_int8_skip_modules load_in_4bit=true"}});
    }
  } else if (eight_bits) {
    out.set("model.quantization", "int8", *eight_bits);
  }
  if (has_four_bits && adapter.text() != "qlora") {
    keys.pass_over(four_bits);
    out.notices.emplace_back(
        "as in axolotl, load_in_4bit does nothing with `adapter: lora`; for 4 bits, pass adapter=qlora");
  }
  keys.pass_over("bnb_config_kwargs");
}

// From the weakest key to the strongest. `bf16` is `auto` when it is absent, but off when it is null.
void read_precision(Keys& keys, Translation& out) {
  const auto set_if = [&](const Entry& cause, const char* dtype) {
    if (cause) out.set("model.dtype", dtype, *cause);
  };
  const Entry mixed = keys.take("bf16");
  const bool is_chosen = mixed && mixed->text() != "auto";
  if (const Entry chosen = is_chosen ? mixed : keys.peek_null("bf16")) {
    set_if(chosen, keys.flag("load_in_8bit") ? "float16" : "float32");
    set_if(keys.take_if_on("float16"), "float16");
  }
  set_if(keys.take_if_on("fp16"), "float16");
  set_if(keys.take_if_on("bfloat16"), "bfloat16");
  if (is_chosen && (mixed->text() == "full" || read_as(boolean(), *mixed))) set_if(mixed, "bfloat16");
}

// Call it after the modules are translated.
void read_target_parameters(Keys& keys, Translation& out) {
  const Entry parameters = keys.take("lora_target_parameters");
  const std::vector<std::string> names = texts_of(parameters);
  if (names.empty()) return;
  out.copy("adapter.target_parameters", parameters);
  // Unlike TRL, axolotl then adds no default modules.
  if (!out.settings.contains("adapter.targets"))
    out.set("adapter.targets", OrderedJson::array(), *parameters);
  if (const auto dropout = out.settings.find("adapter.dropout");
      dropout != out.settings.end() && !is_off(dropout->second))
    out.notices.emplace_back("lora_dropout also applies to lora_target_parameters, which axolotl spares");
}

// axolotl hands the value to PEFT, unless it is false.
void read_initialization(Keys& keys, Translation& out) {
  const Entry init = keys.take("peft_init_lora_weights");
  if (!init || is_off(init->node()) || parse_boolean(init->text())) return;
  if (!is_listed(init->text(), "pissa pissa_niter_* eva")) refuse(*init, "give true, pissa or eva");
  out.set("adapter.init", init->text() == "eva" ? "eva" : "pissa", *init);
}

void read_adapter(Keys& keys, Trainer objective, Translation& out) {
  // The trainers for preferences switch it off. Under GRPO, the run says that it does so too.
  if (objective == Trainer::kSft || objective == Trainer::kGrpo)
    out.copy("adapter.dropout", keys.take("lora_dropout"));
  out.copy("train.loraplus_ratio", keys.take("loraplus_lr_ratio"));
  out.copy("output.merged", keys.take("merge_lora"));
  if (const Entry earlier = keys.take("lora_model_dir")) {
    out.copy("adapter.init_from", earlier);  // It brings its own shape.
    if (objective == Trainer::kDpo || objective == Trainer::kKto) {
      out.notices.push_back(fmt::format(
          "{} trains lora_model_dir further, where axolotl 0.19 leaves it unread and starts a new adapter",
          title_of(objective)));
    }
  } else {
    out.copy("adapter.rank", keys.take("lora_r"));
    out.copy("adapter.alpha", keys.take("lora_alpha"));
    out.copy("adapter.rslora", keys.take("peft_use_rslora"));
    out.copy("adapter.modules_to_save", keys.take("lora_modules_to_save"));
    if (const Entry dora = keys.take_if_on("peft_use_dora")) out.set("adapter.type", "dora", *dora);
    read_initialization(keys, out);
    translate_axolotl_targets(keys, out);
    read_target_parameters(keys, out);
  }
  keys.pass_over(
      "lora_dropout lora_r lora_alpha peft_use_rslora lora_modules_to_save peft_use_dora "
      "peft_init_lora_weights "
      "lora_target_modules lora_target_parameters lora_target_linear peft_layers_to_transform");
}

// `batch_size` is that of one device too, whatever its name suggests.
DeviceBatch read_batch(Keys& keys, Translation& out) {
  const int64_t micro = batch_factor(keys, "micro_batch_size", 1);
  const int64_t whole = batch_factor(keys, "batch_size", micro);
  if (keys.peek("batch_size") && keys.peek("gradient_accumulation_steps"))
    keys.require("batch_size").fail("gradient_accumulation_steps is set too; keep one");
  if (whole / micro > 1 && !keys.peek_null("gradient_accumulation_steps")) {
    out.notices.emplace_back(
        "batch_size gives the gradient accumulation, where axolotl 0.19 accumulates nothing and ends sooner");
  }
  return {.examples =
              micro * batch_factor(keys, "gradient_accumulation_steps", std::max<int64_t>(1, whole / micro)),
          .packs = keys.flag("sample_packing"),
          .sharers = batch_factor(keys, "context_parallel_size sequence_parallel_degree", 1) *
                     batch_factor(keys, "tensor_parallel_size", 1)};
}

void read_times_per_epoch(Keys& keys, const char* name, const char* setting, Translation& out) {
  if (const Entry times = keys.take(name); times && !is_off(times->node()))
    out.set(setting, fmt::format("{:.15g}epoch", 1 / read_as(positive(), *times)), *times);
}

void read_evaluation(Keys& keys, const RunLength& length, Translation& out) {
  const Entry strategy = keys.take("eval_strategy evaluation_strategy");
  if (!strategy || strategy_of(*strategy) != "no") out.set_default("train.eval_every", "1epoch");
  if (const Entry steps = keys.take("eval_steps"); steps && !is_off(steps->node()))
    out.set("train.eval_every", length.interval(*steps), *steps);
  read_times_per_epoch(keys, "evals_per_epoch", "train.eval_every", out);
}

void read_optimizer(Keys& keys, Translation& out) {
  translate_optimizer(keys, keys.take("optimizer"), out);
  translate_neftune(keys.take("neftune_noise_alpha noisy_embedding_alpha"), out);
  if (const Entry given = keys.peek("optim_args"); given && given->node().is_map()) {
    Keys arguments = keys.inside(keys.require("optim_args"));
    arguments.pass_over("bf16_stochastic_round");  // Trainable tensors are float32 here.
    arguments.finish({{"*"}});
  }
  // PEFT's LoRA+ optimizer has a decay of its own, which axolotl leaves at 0.
  if (const Entry decay = keys.peek("weight_decay");
      decay && !is_off(decay->node()) && keys.peek("loraplus_lr_ratio")) {
    out.settings.erase("train.weight_decay");
    keys.pass_over(decay);
    out.notices.emplace_back(
        "as in axolotl, LoRA+ runs without weight_decay; to apply it, pass it as train.weight_decay");
  }
}

void read_schedule(Keys& keys, Translation& out) {
  const Entry schedule = keys.take("lr_scheduler");
  translate_schedule(keys, schedule, out);
  if (!schedule || schedule->text() == "cosine")
    out.copy("train.min_rate_ratio", keys.take("cosine_min_lr_ratio"));
  // Unlike transformers, axolotl lets 0 steps win over a ratio, and makes one step two.
  const Entry steps = keys.peek("warmup_steps");
  if (!steps || (schedule && schedule->text() == "constant")) return;
  if (const double count = steps->number(); count == 0 || count == 1) {
    out.set("train.warmup", count == 0 ? 0 : 2, *steps);
    keys.pass_over(keys.peek("warmup_ratio"));
  }
}

void read_training(Keys& keys, bool evaluates, Translation& out) {
  read_optimizer(keys, out);
  read_schedule(keys, out);
  out.batch = read_batch(keys, out);
  const RunLength length(keys, "num_epochs", 1, out);
  translate_saving(keys, length, out);
  translate_logging(keys, length, out);
  translate_axolotl_trackers(keys, out);
  read_times_per_epoch(keys, "saves_per_epoch", "output.save_every", out);
  if (evaluates) read_evaluation(keys, length, out);
  keys.pass_over("cosine_min_lr_ratio eval_strategy evaluation_strategy eval_steps evals_per_epoch");
}

}  // namespace

void translate_axolotl(const Node& root, Translation& out) {
  out.title = "an axolotl config";
  const OrderedJson defaults{{"model.quantization", "none"},
                             {"adapter.targets", fmt::format(R"(.*\.({}))", kPeftTargets)},
                             {"data.max_length", 512},
                             {"train.max_warmup_steps", 100},
                             {"output.dir", "model-out"},
                             {"output.save_every", "1epoch"},
                             {"output.keep", 4}};
  for (const auto& [key, value] : defaults.items()) out.set_default(key, value);

  Keys keys(root, out.unused, out.errors);
  const Trainer objective = axolotl_trainer(keys);
  const Entry adapter = keys.take("adapter");
  if (!adapter) {
    throw InputError(
        "{}: without `adapter` it asks to train every weight, and peftrun trains adapters; add `adapter: "
        "lora`",
        root.place);
  }
  if (!is_listed(adapter->text(), "lora qlora")) refuse(*adapter, "give lora or qlora");
  read_model(keys, out);
  read_towers(keys, out);
  read_checkpoint_format(keys, out);
  read_quantization(keys, *adapter, out);
  read_precision(keys, out);
  read_adapter(keys, objective, out);
  read_training(keys, translate_axolotl_data(keys, objective, out), out);
  translate_axolotl_objective(keys, objective, out);
  pass_over_trainer_keys(keys, out);
  keys.pass_over(kUnusedByAxolotl);
  keys.finish({kAxolotlLacking, kMergedShards, kSequenceGroups, kTrainerLacking});
}

}  // namespace peftrun::config
