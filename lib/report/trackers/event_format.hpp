#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// The bytes of a TensorBoard event file: Event messages in protobuf's encoding, each framed as a TFRecord.
namespace peftrun {

using Scalars = std::vector<std::pair<std::string, double>>;  // By tag.

// Times are seconds since 1970.
std::string event_file_start(double time);
std::string scalar_event(double time, int64_t step, const Scalars& scalars);
std::string text_event(double time, int64_t step, const std::string& tag, const std::string& markdown);

}  // namespace peftrun
