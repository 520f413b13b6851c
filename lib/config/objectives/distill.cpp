#include "config/objectives/distill.hpp"

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/data.hpp"
#include "config/sections/sections.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> distill_settings() {
  using S = DistillConfig;
  using enum Quantization;
  constexpr int64_t kMostSampledTokens = int64_t{1} << 20;
  const auto named = [](Quantization quantization) { return std::pair(name_of(quantization), quantization); };
  return {
      {"distill.teacher", "", field(&S::teacher, or_unset(path("a folder or a hub id"))),
       "The teacher model, or an adapter with its base. Unset, it is the student's own base, without "
       "adapters."},
      {"distill.teacher_revision", "",
       field(&S::teacher_revision, or_unset(text("a branch, a tag or a commit"))),
       "The teacher's revision on the hub."},
      {"distill.teacher_adapter", "", field(&S::teacher_adapter, or_unset(path("a folder or a hub id"))),
       "An adapter on the teacher. On the student's own base it needs no second copy of the weights."},
      {"distill.teacher_quantization", "",
       field(&S::teacher_quantization,
             or_unset(choice<Quantization>({named(kNf4), named(kFp4), named(kInt8), named(kNone)}))),
       "How the teacher's linear layers are stored; unset, as `model.quantization`."},
      {"distill.temperature", "1.0", field(&S::temperature, between(0.001, 1000)),
       "Of both distributions, and of sampling."},
      {"distill.sampling_temperature", "", field(&S::sampling_temperature, or_unset(between(0.001, 1000))),
       "Of sampling alone, as in GKD; unset, as `temperature`."},
      {"distill.beta", "1.0", field(&S::beta, between(0, 1)),
       "0 is the forward KL divergence, 1 the reverse one, and between lies the generalized Jensen-Shannon "
       "divergence."},
      {"distill.on_policy", "1.0", field(&S::on_policy, between(0, 1)),
       "The share of examples whose answer the student samples itself. The others keep the data's."},
      {"distill.max_tokens", "512", field(&S::max_tokens, integer(1, kMostSampledTokens)),
       "The most tokens of a sampled answer."},
      {"distill.top_k", "0", field(&S::top_k, integer(0)),
       "Samples among so many likeliest tokens; 0 for all."},
      {"distill.top_p", "1.0", field(&S::top_p, positive(1)),
       "Samples among the likeliest tokens that hold this probability."},
  };
}

void adjust_distill_needs(const ObjectiveSections& sections, Needs& needs) {
  const auto& distill = sections.get<DistillConfig>();
  needs.teacher = {distill.teacher, distill.teacher_revision, distill.teacher_adapter,
                   distill.teacher_quantization, distill.beta};
  if (distill.on_policy == 0) return;
  needs.answers = 1;
  needs.answer_tokens = distill.max_tokens;
  if (distill.on_policy < 1) return;
  needs.examples = ExampleKind::kPrompt;
  needs.eval_answers = 1;
}

void check_distill(const Config& config, Errors& errors) {
  const auto& distill = config.objectives.get<DistillConfig>();
  errors.check({"distill.teacher_revision"}, [&] {
    if (!distill.teacher_revision || distill.teacher) return;
    throw InputError("{}: it is the revision of distill.teacher, which is not set; set that, or remove this",
                     describe_key(config.origins, "distill.teacher_revision"));
  });
  errors.check({"data.train_on"}, [&] {
    if (distill.on_policy == 0 || distill.on_policy == 1 || !learns_prompts(config.data->train_on)) return;
    throw InputError(
        "{}: it leaves no prompt for the student to answer; remove it, or set distill.on_policy: 0",
        describe_key(config.origins, "data.train_on"));
  });
}

}  // namespace

ObjectiveInfo distill() {
  return {.title = "distillation",
          .description = "distillation from a teacher's distribution",
          .adjust_needs = adjust_distill_needs,
          .learning_rate = "1e-6",
          .other_metrics = {"entropy", "answer_tokens", "cut_off_share", "sampled_share"},
          .settings = distill_settings,
          .check = check_distill};
}

}  // namespace peftrun::config::objectives
