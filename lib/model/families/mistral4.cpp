#include "model/families/common/mistral.hpp"

namespace peftrun::families {

Family mistral4() { return {.expert_targets = ExpertTargets::kByParameter, .read = read_mistral4}; }

}  // namespace peftrun::families
