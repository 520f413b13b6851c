// TRL's and axolotl's files for the objectives other than SFT. tests/e2e/test_dialect_objectives.py runs
// some.
#include <catch2/catch_test_macros.hpp>

#include "config/device_batch.hpp"
#include "config/sections/train.hpp"
#include "tests/unit/config/foreign_files.hpp"

namespace peftrun {
namespace {

constexpr const char* kAnyReward = "grpo.rewards=number";

TEST_CASE("a TRL file's trainer follows from the keys that only it has, and then from the file's name") {
  const auto objective = [](const std::string& lines, const std::string& name) {
    return load_foreign(kTrl + lines, {}, name).train->objective;
  };
  CHECK(objective("beta: 0.2\ndesirable_weight: 2", "after_dpo.yaml") == "kto");
  CHECK(objective("loss_type: apo_zero_unpaired", "job.yaml") == "kto");
  CHECK(objective("beta: 0.2", "qwen-KTO.yaml") == "kto");
  CHECK(objective("beta: 0.2", "orpo.yaml") == "orpo");
  CHECK(objective("beta: 0.2", "dpo_not_orpo.yaml") == "dpo");
  CHECK(objective("beta: 0.2", "orpo_after_sft.yaml") == "orpo");
  CHECK(objective("packing: true", "before_grpo.yaml") == "sft");
  CHECK(objective("", "r1_distill.yaml") == "sft");
  CHECK(objective("loss_type: simpo", "job.yaml") == "simpo");
  CHECK(objective("teacher_model_name_or_path: t\nbeta: 0.2", "job.yaml") == "distill");
  CHECK(objective("reward_funcs: think_format_reward\nbeta: 0.2", "new_reward.yaml") == "grpo");
  check_errors(kTrl, {{"num_generations: 4", "it is for rloo training"}}, "rloo_after_sft.yaml");
  check_errors(kTrl, {{"num_generations: 4", "it is for online DPO training"}}, "online_dpo.yaml");
  check_errors(kTrl, {{"", "add `loss_type: simpo`"}, {"", "no error", {"train.objective=simpo"}}},
               "cpo.yaml");
}

TEST_CASE("TRL's keys for preferences become ours") {
  check_settings(
      kTrl,
      {{"loss_type: [robust, sft]\nloss_weights: [1, 0.5]\nlabel_smoothing: 0.1\nld_alpha: 0",
        R"("dpo.loss": ["robust", "sft"], "dpo.loss_weights": [1, 0.5], "dpo.label_smoothing": 0.1, "dpo.ld_alpha": 0)"},
       {"loss_type: hinge\nlabel_smoothing: 0.1\nld_alpha: 1\nloss_weights: [1]\ndiscopop_tau: 1\n"
        "f_alpha_divergence_coef: 0.3",
        R"("dpo.label_smoothing": 0, "dpo.ld_alpha": null, "dpo.loss_weights": [], "dpo.discopop_tau": 0.05,
           "dpo.f_alpha": 0.5)"},
       {"loss_type: discopop\ndiscopop_tau: 1\nf_divergence_type: alpha_divergence\nf_alpha_divergence_coef: "
        "0.3",
        R"("dpo.discopop_tau": 1, "dpo.f_divergence": "alpha_divergence", "dpo.f_alpha": 0.3)"},
       {"undesirable_weight: 2\nbeta: 0.3\nlora_dropout: 0.1\ntrain_sampling_strategy: sequential",
        R"("kto.undesirable_weight": 2, "kto.beta": 0.3, "adapter.dropout": 0, "data.shuffle": true,
           "train.learning_rate": 1e-6, "data.max_length": 1024)"},
       {"beta: 0.3\nmax_length: null",
        R"("orpo.beta": 0.3, "data.max_length": 512, "train.router_aux_loss": 0)",
        {"train.objective=orpo"}},
       {"loss_type: simpo", R"("simpo.beta": 0.1, "simpo.gamma": 0.5, "simpo.sft_weight": 1)"},
       {"loss_type: simpo\ncpo_alpha: 0\nbeta: 2\nsimpo_gamma: 1\nlabel_smoothing: 0.1",
        R"("simpo.beta": 2, "simpo.gamma": 1, "simpo.sft_weight": 0, "simpo.label_smoothing": 0.1)"},
       {"loss_type: alphapo\nalpha: 0.25\ncpo_alpha: 1", R"("simpo.alpha": 0.25, "simpo.sft_weight": 0)"}});
  check_errors(kTrl, {{"cpo_alpha: 1\nloss_type: hinge", "only simpo"},
                      {"desirable_weight: 1\nsync_ref_model: true", "sync_ref_model: 'true' would change"},
                      {"desirable_weight: 1\nld_alpha: 0.5", "ld_alpha: '0.5' would change"}});
}

TEST_CASE("TRL's two trainers that distil keep their own defaults") {
  const std::string file = std::string(kTrl) + "teacher_model_name_or_path: t\n";
  check_settings(
      file,
      {{"load_in_4bit: true\nuse_vllm: true",
        R"("distill.teacher": "t", "distill.teacher_quantization": "none", "distill.beta": 1, "distill.on_policy": 1,
           "data.max_length": "none", "adapter.dropout": 0.05, "train.batch_size": 8)"},
       {"temperature: 2\nmax_completion_length: 9\nteacher_model_init_kwargs: {revision: v2, dtype: auto}",
        R"("distill.temperature": 2, "distill.max_tokens": 9, "distill.teacher_revision": "v2")"},
       {"seq_kd: false",
        R"("distill.beta": 0.5, "distill.on_policy": 0.5, "distill.max_tokens": 128, "distill.temperature": 1,
           "distill.sampling_temperature": 0.9, "train.learning_rate": 2e-5, "adapter.dropout": 0)"},
       {"lmbda: 1\nseq_kd: true\nmax_new_tokens: 9", R"("distill.on_policy": 1, "distill.max_tokens": 9)"}});
  check_errors(file, {{"seq_kd: true", "the teacher's answers"},
                      {"", "give one teacher", {"teacher_model_name_or_path={a: t, b: u}"}},
                      {"repetition_penalty: 1.1", "repetition_penalty: '1.1' would change"}});
}

TEST_CASE("TRL's keys for GRPO become ours") {
  const std::string file = std::string(kTrl) + "reward_funcs: [think_format_reward]\n";
  check_settings(
      file,
      {{"use_vllm: true\nvllm_mode: server\ntop_k: -1\nmax_prompt_length: 9",
        R"("train.objective": "grpo", "train.batch_size": 1, "grpo.top_k": 0, "data.max_length": "none",
           "data.format": "completion", "adapter.dropout": 0)"},
       {"scale_rewards: false\nmask_truncated_completions: true\nnum_iterations: 2\nshuffle_dataset: false\n"
        "importance_sampling_level: sequence\nchat_template_kwargs: {enable_thinking: false}\ndelta: 2",
        R"("grpo.scale_rewards": "none", "grpo.mask_cut_off": true, "grpo.iterations": 2, "data.shuffle": false,
           "grpo.importance_sampling": "sequence", "tokenizer.template_args": {"enable_thinking": false},
           "grpo.delta": 2)"},
       {"multi_objective_aggregation: normalize_then_sum\nscale_rewards: batch",
        R"("grpo.normalize_each_reward": true, "grpo.scale_rewards": "group")"},
       {"loss_type: sapo\nsapo_temperature_neg: 2\nvespo_k_pos: 1\ndelta: 2",
        R"("grpo.sapo_temperatures": [1, 2], "grpo.vespo_k": [1, 3], "grpo.delta": null)"},
       {"gradient_accumulation_steps: 4\nsteps_per_generation: 4\nnum_generations: 2",
        R"("train.batch_size": 16)"},
       {"generation_batch_size: 8", R"("train.batch_size": 5)", {"train.batch_size=5"}}});
  check_errors(file, {{"steps_per_generation: 4", "steps_per_generation: '4' would change"},
                      {"generation_batch_size: 64", "generation_batch_size: '64' would change"},
                      {"top_entropy_quantile: 0.2", "top_entropy_quantile: '0.2' would change"},
                      {"entropy_coef: 0.01", "entropy_coef: '0.01' would change"},
                      {"off_policy_mask_threshold: 0", "off_policy_mask_threshold: '0' would change"},
                      {"vllm_structured_outputs_regex: a+", "sample freely"},
                      {"generation_kwargs: {num_beams: 2}", "generation_kwargs"},
                      {"max_completion_length: null", "needs a limit"},
                      {"num_generations: 0", "job.yaml:5 (num_generations): grpo.generations"}});
}

TEST_CASE("under GRPO, the answers of all devices make up whole groups") {
  const auto prompts = [](int answers, int generations, int ranks) {
    const std::string lines =
        fmt::format("per_device_train_batch_size: {}\nnum_generations: {}", answers, generations);
    return with_batch_of(load_foreign(kTrl + lines, {kAnyReward}), ranks).train->batch_size;
  };
  CHECK(prompts(16, 4, 3) == 12);
  CHECK(prompts(4, 8, 2) == 1);
  CHECK(prompts(6, 4, 4) == 6);
  CHECK(prompts(4, 8, 1) == 1);  // TRL refuses these two.
  CHECK(prompts(6, 4, 3) == 3);
}

TEST_CASE("reward functions in Python need scorers, which get their weights") {
  const std::string file = std::string(kTrl) + "reward_funcs: [accuracy_reward, my.reward]\n";
  check_settings(file,
                 {{"reward_weights: [2, 0.5]",
                   R"("grpo.rewards": [{"name": "number", "weight": 2}, {"name": "json", "weight": 3}])",
                   {"grpo.rewards=[number, {name: json, weight: 3}]"}},
                  {"reward_weights: [1, 1]", R"("grpo.rewards": ["number"])", {kAnyReward}}});
  check_errors(file,
               {{"",
                 "[{name: accuracy_reward, command: [python, serve_reward.py, trl.rewards.accuracy_reward]}, "
                 "{name: reward_2, command: [python, serve_reward.py, my.reward]}]"},
                {"reward_model_name_or_path: o/judge", "no reward model"},
                {"reward_weights: [2, 1]", "give one scorer for each weight", {kAnyReward}}});
  check_errors(kTrl, {{"num_generations: 4", "GRPO needs a reward"}});
}

TEST_CASE("axolotl's rl chooses the objective") {
  check_settings(
      kAxolotl,
      {{"rl: dpo\ndpo_loss_type: [robust, sft]\ndpo_loss_weights: [2, 1]\ndpo_label_smoothing: "
        "0.1\ndpo_ld_alpha: 0.5",
        R"("dpo.loss": ["robust", "sft"], "dpo.loss_weights": [2, 1], "dpo.label_smoothing": 0.1, "dpo.ld_alpha": 0.5)"},
       {"rl: kto\nrl_beta: 0.5\nkto_desirable_weight: 0.2\nkto_undesirable_weight: 0\nlora_dropout: 0.1",
        R"("train.objective": "kto", "kto.beta": 0.5, "kto.desirable_weight": 0.2, "kto.undesirable_weight": 1,
           "adapter.dropout": 0)"},
       {"rl: orpo\norpo_alpha: 0.3", R"("train.objective": "orpo", "orpo.beta": 0.3)"},
       {"rl: orpo\norpo_alpha: 0.3\nrl_beta: 0.2", R"("orpo.beta": 0.2)"},
       {"rl: simpo\nsimpo_gamma: 1", R"("simpo.beta": 0.1, "simpo.gamma": 1, "simpo.sft_weight": 1)"},
       {"rl: grpo\nmicro_batch_size: 8\nsequence_len: 9\nvllm: {port: 1}\n"
        "trl: {num_generations: 4, beta: 0.01, use_vllm: true, delta: 2, reward_weights: [2]}",
        R"("train.batch_size": 2, "grpo.beta": 0.01, "data.max_length": "none", "grpo.delta": null,
           "grpo.normalize_each_reward": false, "grpo.rewards": [{"name": "number", "weight": 2}])",
        {kAnyReward}},
       {"rl: gdpo", R"("train.objective": "grpo", "grpo.normalize_each_reward": true)", {kAnyReward}}});
  check_errors(kAxolotl,
               {{"orpo_alpha: 0.1", "orpo_alpha: '0.1' would change"},
                {"rl: grpo\ntrl: {reward_funcs: [rwd.right]}", "job.yaml:5: trl.reward_funcs: "},
                {"rl: grpo\ntrl: {rollout_func: my.games}", "trl.rollout_func: 'my.games' would change"},
                {"rl: grpo\ntrl: {temprature: 1}", "did you mean temperature?"},
                {"rl: grpo", "it runs no Python", {"datasets=[{path: d, type: rwd.transform}]"}},
                {"rl: orpo", "give chat_template.argilla", {"datasets=[{path: d, type: chatml.intel}]"}},
                {"rl: kto", "field_label", {"datasets=[{path: d, type: chatml.icr}]"}},
                {"plugins: [axolotl.integrations.kd.KDPlugin]\nkd_alpha: 0.9", "distill.teacher=MODEL"}});
}

}  // namespace
}  // namespace peftrun
