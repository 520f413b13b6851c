#include "config/dialects/trl/trl_trainer.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kDpoKeys =
    "beta label_smoothing max_prompt_length max_completion_length max_target_length loss_weights "
    "precompute_ref_* ref_model_* sync_ref_model f_divergence_type disable_dropout reference_free "
    "use_weighting rpo_alpha ld_alpha";
constexpr std::string_view kSftKeys =
    "packing* dataset_text_field text_column max_seq_length completion_only_loss assistant_only_loss";

// What gives away one of the other trainers. The first that fits is taken.
struct TrainerMarks {
  Trainer trainer;
  std::string_view word;  // In the file's name. "distill" is none, since many an SFT data set has it.
  std::string_view keys;
  std::string_view losses;
};

constexpr auto kTrainerMarks = std::to_array<TrainerMarks>({
    {Trainer::kDistill, "gkd", "teacher_model_* lmbda seq_kd", ""},
    {Trainer::kGrpo, "grpo",
     "reward_funcs reward_weights num_generations num_iterations generation_batch_size steps_per_generation "
     "scale_rewards epsilon epsilon_high mask_truncated_completions importance_sampling_level",
     "dapo grpo bnpo dr_grpo cispo sapo luspo vespo"},
    {Trainer::kKto, "kto", "desirable_weight undesirable_weight", "kto apo_zero_unpaired"},
    {Trainer::kSimpo, "simpo", "simpo_gamma cpo_alpha", "simpo alphapo"},
    {Trainer::kOrpo, "orpo", "", ""},
});

// The words of the file's name, or if none of those names a trainer, its folder's name too.
std::string words_of(const std::filesystem::path& file) {
  std::string words = file.stem();
  for (char& letter : words) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = std::isalpha(byte) != 0 ? static_cast<char>(std::tolower(byte)) : ' ';
  }
  const auto is_there = [&](const char* word) { return is_listed(word, words); };
  const bool names_one =
      std::ranges::any_of(std::array{"dpo", "kto", "orpo", "simpo", "cpo", "grpo", "rloo", "gkd"}, is_there);
  return names_one ? words : words + " " + file.parent_path().filename().string();
}

TrainerChoice by_key(Trainer trainer, const Value& key) { return {trainer, "it has " + key.key()}; }

TrainerChoice guess_trainer(const Keys& keys, const std::filesystem::path& file) {
  const std::string words = words_of(file);
  const Entry sft_key = keys.peek(kDpoKeys) ? std::nullopt : keys.peek(kSftKeys);
  // A file for RLOO or Online DPO can have exactly GRPO's keys, and one for a reward model SFT's.
  const bool samples = keys.peek("reward_funcs num_generations").has_value();
  const bool names_dpo = is_listed("dpo", words);
  // Another trainer's file often says that it starts from SFT.
  const bool names_sft = is_listed("sft", words) && !samples && !keys.peek(kDpoKeys);
  const char* const other = !samples ? "reward" : (names_dpo ? "dpo" : "rloo");
  if (is_listed(other, words) && (samples || !(names_dpo || is_listed("sft", words))) &&
      !is_listed("grpo", words) && !sft_key) {
    throw InputError(
        "{}: by its name it is for {} training, which peftrun lacks; if it is not, pass train.objective=NAME",
        file.string(), samples && names_dpo ? "online DPO" : other);
  }
  const Entry loss = keys.peek("loss_type");
  for (const TrainerMarks& marks : kTrainerMarks) {
    if (const Entry key = keys.peek(marks.keys)) return by_key(marks.trainer, *key);
    if (loss && is_listed(loss->node().text, marks.losses)) return {marks.trainer, "of its loss_type"};
  }
  if (sft_key) return by_key(Trainer::kSft, *sft_key);
  for (const TrainerMarks& marks : kTrainerMarks) {
    const bool is_named = is_listed(marks.word, words) || (marks.word == "simpo" && is_listed("cpo", words));
    if (is_named && !names_sft && !names_dpo) return {marks.trainer, "of its name"};
  }
  if (loss)
    return {is_listed(loss->node().text, "nll chunked_nll dft") ? Trainer::kSft : Trainer::kDpo,
            "of its loss_type"};
  if (const Entry key = keys.peek(kDpoKeys)) return by_key(Trainer::kDpo, *key);
  if (is_listed("dpo", words)) return {Trainer::kDpo, "of its name"};
  return {Trainer::kSft, "it has no key of another trainer's"};
}

}  // namespace

TrainerChoice choose_trainer(const Keys& keys, const std::filesystem::path& file) {
  TrainerChoice choice = guess_trainer(keys, file);
  if (choice.trainer == Trainer::kSimpo && !keys.peek("loss_type")) {
    throw InputError(
        "{}: it is for TRL's CPO trainer, because {}, and peftrun lacks that one's default loss; for SimPO, "
        "add "
        "`loss_type: simpo`",
        file.string(), choice.reason);
  }
  return choice;
}

bool is_gkd(const Keys& keys, const std::filesystem::path& file) {
  return keys.peek("lmbda seq_kd max_new_tokens max_length") || keys.peek(kSftKeys) ||
         is_listed("gkd", words_of(file));
}

}  // namespace peftrun::config
