#include "planner/teacher_costs.hpp"

#include <algorithm>

#include "ops/sliced_divergence.hpp"

namespace peftrun {

TeacherCosts TeacherCosts::of(const JobShape& student, MemorySettings settings, const Machine& machine) {
  if (!student.teacher) return {};
  const TeacherShape& teacher = *student.teacher;
  settings.quantization = student.needs.teacher->quantization.value_or(settings.quantization);
  settings.router_weight = 0;
  const AdapterCosts adapters = AdapterCosts::of(teacher, settings, machine);
  const TokenCosts tokens = TokenCosts::of(teacher, settings, machine, /*shares_prompts=*/false);
  const ModelSpec& spec = student.model.spec;
  const double student_width =
      real(spec.hidden) * (ModuleTerms::of(student, Module::head(spec)).rank > 0 ? 2 : 1);
  TeacherCosts costs{.storage = settings.storage(machine.dtype),
                     .adapters = adapters.trained + adapters.dora_rows + adapters.frozen + tokens.narrowed,
                     .loading = adapters.loading,
                     .attaching = adapters.attaching,
                     .modules = std::ssize(all_modules(teacher.model.spec)),
                     .tokenizer_bytes = teacher.tokenizer_bytes,
                     .head_visits = DivergenceRule{student.needs.teacher->beta}.visits(),
                     .widest_attention = tokens.widest_attention,
                     .kept = tokens.hidden + tokens.context + tokens.scored_head,
                     .head_input = tokens.scored_head,
                     .running_sums = kLabel * kFloat * student_width,
                     .at_experts = tokens.split.forward,
                     .forward = tokens.forward};
  costs.forward.add(tokens.scoring_head, tokens.hidden * 3);
  constexpr double kReferenceCopies = 12;  // Of a slice's logits, in float32.
  const double copies = settings.kernels == KernelChoice::kReference ? kReferenceCopies : 0;
  costs.head.add(tokens.scoring_head, kLabel * copies * kFloat * real(student.model.head.front().tokens));
  return costs;
}

}  // namespace peftrun
