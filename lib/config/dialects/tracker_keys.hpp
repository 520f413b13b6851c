#pragma once

#include "config/dialects/trainer_keys.hpp"

namespace peftrun::config {

// How often progress is logged, and to which trackers: the Trainer's keys, and axolotl's own.
void translate_logging(Keys& keys, const RunLength& length, Translation& out);
void translate_axolotl_trackers(Keys& keys, Translation& out);

}  // namespace peftrun::config
