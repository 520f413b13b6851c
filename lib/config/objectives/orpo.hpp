#pragma once

namespace peftrun {

enum class OrpoSft { kSequence, kAnswer };

struct OrpoConfig {
  double beta{};
  OrpoSft sft_on{};
};

}  // namespace peftrun
