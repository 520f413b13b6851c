#pragma once

#include <cstdint>
#include <string>

namespace peftrun {

constexpr const char* kProgressFile = "checkpoint.json";
constexpr int kCheckpointFormatVersion = 1;

// How far a run has come. The learning rate, the place in the data and dropout all follow from the step.
struct Progress {
  int64_t step = 0;
  int64_t updates = 0;  // The steps that float16 did not skip.
  std::string compute_dtype;
  double loss_scale = 1;
  int64_t finite_steps = 0;  // Since the loss scale last changed.

  std::string text() const;
  // Throws InputError, naming `source`, if the text is from a later release.
  static Progress parse(const std::string& text, const std::string& source);
};

}  // namespace peftrun
