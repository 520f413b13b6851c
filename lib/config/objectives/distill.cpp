#include "config/objectives/distill.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> distill_settings() {
  using S = DistillConfig;
  return {
      {"distill.teacher", "", field(&S::teacher, or_unset(path("a folder or a hub id"))),
       "The teacher model. Unset, it is the student's own base."},
      {"distill.teacher_revision", "",
       field(&S::teacher_revision, or_unset(text("a branch, a tag or a commit"))),
       "The teacher's revision on the hub."},
      {"distill.teacher_adapter", "", field(&S::teacher_adapter, or_unset(path("a folder or a hub id"))),
       "An adapter on the teacher."},
      {"distill.temperature", "1.0", field(&S::temperature, positive()),
       "Of both distributions, and of sampling."},
      {"distill.beta", "1.0", field(&S::beta, between(0, 1)),
       "0 is the forward KL divergence, 1 the reverse one, and between lies the generalized Jensen-Shannon "
       "divergence."},
      {"distill.on_policy", "1.0", field(&S::on_policy, between(0, 1)),
       "The share of examples whose answer the student samples itself. The others keep the data's."},
      {"distill.max_tokens", "512", field(&S::max_tokens, integer(1)),
       "The most tokens of a sampled answer."},
      {"distill.top_k", "0", field(&S::top_k, integer(0)),
       "Samples among so many likeliest tokens; 0 for all."},
      {"distill.top_p", "1.0", field(&S::top_p, positive(1)),
       "Samples among the likeliest tokens that hold this probability."},
  };
}

void adjust_distill_needs(const ObjectiveSections& sections, Needs& needs) {
  const auto& distill = sections.get<DistillConfig>();
  if (distill.on_policy == 0) return;
  if (distill.on_policy == 1) needs.examples = ExampleKind::kPrompt;
  needs.answers = needs.eval_answers = 1;
  needs.answer_tokens = distill.max_tokens;
}

}  // namespace

ObjectiveInfo distill() {
  return {.title = "distillation",
          .description = "distillation from a teacher's distribution",
          .adjust_needs = adjust_distill_needs,
          .learning_rate = "1e-6",
          .settings = distill_settings};
}

}  // namespace peftrun::config::objectives
