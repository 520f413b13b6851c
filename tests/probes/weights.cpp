// Usage: probe_weights
// Opens each model folder that a line of stdin names, and writes its quantized weights to three files in it,
// in float32: as a merge reads them (merge.safetensors), and from their packed bytes on test_device(), by the
// kernel (kernel.safetensors) and by its reference (reference.safetensors). It answers with a line of JSON:
// an InputError's message, or the bytes that each weight takes and those that the memory plan gives it.

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "formats/safetensors.hpp"
#include "planner/job_shape.hpp"
#include "quant/packed_weight.hpp"
#include "tests/test_device.hpp"

namespace peftrun {
namespace {

// In runs that start within groups and words.
Tensor read_in_runs(const LazyTensor& values) {
  constexpr int64_t kRun = 13;
  std::vector<Tensor> runs;
  for (int64_t first = 0; first < values.rows(); first += kRun)
    runs.push_back(values.read_rows(first, std::min(kRun, values.rows() - first)));
  return at::cat(runs);
}

Json dequantize_all(const fs::path& folder) {
  const ModelSpec spec = read_model_spec(folder);
  const PretrainedWeights weights = PretrainedWeights::open(folder, spec);
  Json reply{{"bytes", Json::object()}, {"planned", Json::object()}};
  std::map<std::string, std::map<std::string, Tensor>> files;
  for (const auto& [name, weight] : weights.quantized) {
    files["merge"][name] = read_in_runs(weight.values);
    if (weights.other_parts.contains(name)) continue;
    Compute compute{.device = test_device()};
    const Tensor bytes = at::empty({weight.format.bytes()}, compute.options(at::kByte));
    weight.read_into(bytes);
    files["kernel"][name] = PackedWeight(weight.format, bytes).dense(compute);
    compute.reference = true;
    files["reference"][name] = PackedWeight(weight.format, bytes).dense(compute);
    reply["bytes"][name] = bytes.numel();
  }
  for (const auto& [name, weight] : outline_weights(folder, spec).quantized)
    reply["planned"][name] = weight.format.bytes();
  for (const auto& [way, tensors] : files)
    stage_safetensors(folder / (way + ".safetensors"), tensors).commit();
  return reply;
}

}  // namespace
}  // namespace peftrun

int main() try {
  using namespace peftrun;
  for (std::string folder; std::getline(std::cin, folder);) {
    Json reply;
    try {
      reply = dequantize_all(folder);
    } catch (const InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump() << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
