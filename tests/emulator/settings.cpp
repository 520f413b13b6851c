#include "emulator/settings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include "emulator/fail.hpp"

namespace emulator {
namespace {

constexpr std::array kGpus{
    GpuModel{"h100", "Emulated H100", 90, 132, 2048, 227 * kKiB, 81079 * kMiB},
    GpuModel{"a100", "Emulated A100", 80, 108, 2048, 163 * kKiB, 81153 * kMiB},
    GpuModel{"rtx3090", "Emulated RTX 3090", 86, 82, 1536, 99 * kKiB, 24135 * kMiB},
    GpuModel{"rtx5090", "Emulated RTX 5090", 120, 170, 1536, 99 * kKiB, 32109 * kMiB},
    GpuModel{"t4", "Emulated T4", 75, 40, 1024, 64 * kKiB, 14913 * kMiB},
};

std::string text(const char* variable, const char* otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool parse(const std::string& digits, int64_t& value) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && *end == '\0' && value >= 0;
}

int64_t number(const char* variable, int64_t otherwise) {
  const std::string digits = text(variable, "");
  if (!digits.empty() && !parse(digits, otherwise)) fail("{} is '{}'; give a whole number", variable, digits);
  return otherwise;
}

// As in CUDA, the list ends at its first entry that is no GPU's index.
std::vector<int> visible_gpus(int64_t count) {
  std::vector<int> visible;
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (listed == nullptr) {
    visible.resize(count);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  std::istringstream entries(listed);
  int64_t index = 0;
  for (std::string entry; std::getline(entries, entry, ',') && parse(entry, index) && index < count;)
    visible.push_back(static_cast<int>(index));
  return visible;
}

Order order_named(const std::string& name) {
  if (name == "early") return Order::kEarly;
  if (name == "late") return Order::kLate;
  if (name == "late-compute") return Order::kLateCompute;
  fail("the order is '{}'; use early, late or late-compute", name);
}

Settings read_settings() {
  Settings read{.gpu = gpu_model(text("EMULATOR_GPU", "h100")),
                .visible = visible_gpus(number("EMULATOR_GPUS", 1)),
                .taken_bytes = number("EMULATOR_TAKEN", 0),
                .is_dry = number("EMULATOR_DRY", 0) != 0,
                .measures_traffic = number("EMULATOR_TRAFFIC", 0) != 0,
                .order = order_named(text("EMULATOR_ORDER", "early")),
                .trace_folder = text("EMULATOR_TRACE", ""),
                .rank = static_cast<int>(number("PMIX_RANK", 0))};
  read.gpu.memory_bytes = number("EMULATOR_MEMORY", read.gpu.memory_bytes);
  if (read.is_dry && read.order != Order::kEarly) fail("a dry run executes nothing, so it takes no order");
  if (read.measures_traffic && !read.is_dry) fail("only a dry run measures traffic; add --dry");
  return read;
}

}  // namespace

const GpuModel& gpu_model(std::string_view key) {
  const auto* model = std::ranges::find(kGpus, key, &GpuModel::key);
  if (model == kGpus.end()) fail("the GPU is '{}'; use h100, a100, rtx3090, rtx5090 or t4", key);
  return *model;
}

// Like all of the emulator's state it is never destroyed, since LibTorch calls CUDA while the process exits.
const Settings& settings() {
  static const auto* const instance = new Settings(read_settings());
  return *instance;
}

}  // namespace emulator
