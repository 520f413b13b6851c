#pragma once

namespace peftrun {

enum class Precision { kAuto, kBFloat16, kFloat16, kFloat32 };
enum class DeviceChoice { kAuto, kCuda, kCpu };
enum class Offload { kAuto, kNone, kWeights, kActivations, kBoth };
enum class KernelChoice { kFast, kUnfused, kReference };

struct ShardOver {
  enum class Kind { kAll, kNode, kRanks };
  Kind kind{};
  int ranks{};
};

}  // namespace peftrun
