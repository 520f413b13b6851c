#include "config/objectives.hpp"

namespace peftrun::config::objectives {

ObjectiveInfo sft() {
  return {
      .title = "supervised fine-tuning", .description = "supervised fine-tuning", .learning_rate = "2e-4"};
}

}  // namespace peftrun::config::objectives
