#pragma once

namespace peftrun {

struct OrpoConfig {
  double beta{};
};

}  // namespace peftrun
