#pragma once

// In an output folder, beside the adapter.
namespace peftrun {

constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kLossChartFile = "loss.svg";
constexpr const char* kModelCardFile = "README.md";
constexpr const char* kMergedFolder = "merged";
constexpr const char* kEventsFolder = "runs";

}  // namespace peftrun
