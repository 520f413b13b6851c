#include "train/job_shape.hpp"

#include <algorithm>

#include "data/batch_plan.hpp"
#include "formats/json_fields.hpp"

namespace peftrun {
namespace {

// These keep planning quick on any data.
constexpr int64_t kMostSteps = 32;
constexpr int64_t kMostExamples = 8192;
constexpr int64_t kMostAssumedExamples = int64_t{1} << 16;

int64_t longest_of(const Dataset& data) {
  int64_t longest = 0;
  for (int64_t i = 0; i < data.size(); ++i) longest = std::max(longest, data[i].tokens());
  return longest;
}

double target_share_of(const Dataset& data) {
  return data.empty() ? 1
                      : static_cast<double>(data.total_targets()) / static_cast<double>(data.total_tokens());
}

double computed_share_of(const Dataset& data) {
  int64_t tokens = 0;
  int64_t shared = 0;
  for (int64_t i = 0; i < std::min(data.size(), kMostExamples) && data[i].is_pair(); ++i) {
    const std::vector<Example> sides = data[i].sequences();
    tokens += data[i].tokens();
    shared += std::min(sides[0].tokens() - sides[0].targets(), sides[1].tokens() - sides[1].targets()) - 1;
  }
  return tokens == 0 ? 1 : 1 - static_cast<double>(shared) / static_cast<double>(tokens);
}

// Without a word on it, transformers takes a checkpoint for float32.
at::ScalarType stored_dtype(const fs::path& folder) {
  const JsonFields config = JsonFields::read(folder / "config.json");
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.is_text(key) && config.text(key)->ends_with("float16")) return at::kBFloat16;
  }
  return at::kFloat;
}

}  // namespace

DataShape DataShape::of(const Datasets& data, const Config& config) {
  DataShape shape{.longest = longest_of(data.train),
                  .target_share = target_share_of(data.train),
                  .computed_share = computed_share_of(data.train),
                  .eval_tokens = data.eval.total_tokens(),
                  .eval_longest = longest_of(data.eval),
                  .eval_target_share = target_share_of(data.eval)};
  if (data.train.empty()) return shape;
  const BatchPlan plan(data.train, config.train, config.data.shuffle);
  shape.steps.emplace_back();
  int64_t most_tokens = 0;
  int64_t seen = 0;
  for (int64_t step = 0; step < std::min(plan.steps(), plan.steps_per_epoch()); ++step) {
    std::vector<int64_t> lengths = plan.examples(step);
    int64_t tokens = 0;
    for (int64_t& entry : lengths) {
      entry = data.train[entry].tokens();
      tokens += entry;
    }
    seen += std::ssize(lengths);
    if (step < kMostSteps && seen <= kMostExamples) shape.steps.push_back(lengths);
    if (tokens <= most_tokens) continue;
    most_tokens = tokens;
    shape.steps.front() = std::move(lengths);
  }
  return shape;
}

DataShape DataShape::of_full_rows(const Config& config, int64_t length) {
  if (config.train.objective == Objective::kDpo) length *= 2;
  const TrainConfig& train = config.train;
  const int64_t examples = train.batch_tokens ? *train.batch_tokens / length : train.batch_size;
  const int64_t count = std::clamp<int64_t>(examples, 1, kMostAssumedExamples);
  const EvalData& eval = config.data.eval;
  const bool evaluates = !eval.sources.empty() || eval.share || eval.count;
  return {.steps = {std::vector(count, length)},
          .longest = length,
          .eval_tokens = evaluates ? count * length : 0,
          .eval_longest = evaluates ? length : 0};
}

DataShape DataShape::cut_to(int64_t tokens) const {
  DataShape cut = *this;
  for (std::vector<int64_t>& step : cut.steps) {
    for (int64_t& length : step) length = std::min(length, tokens);
  }
  cut.longest = std::min(longest, tokens);
  cut.eval_longest = std::min(eval_longest, tokens);
  return cut;
}

Checkpoint outline_checkpoint(const fs::path& folder, const ModelSpec& spec) {
  const at::ScalarType dtype = stored_dtype(folder);
  Checkpoint outline{.spec = spec};
  for (const Module& module : all_modules(spec)) {
    outline.tensors[outline.weight_name(module)] = LazyTensor::filled(module.weight_shape(), 0, dtype);
    if (module.has_bias) outline.tensors[module.bias()] = LazyTensor::filled({module.out}, 0, dtype);
    if (module.is_projection()) outline.quantizable.insert(module.weight());
  }
  return outline;
}

void outline_token_rows(AdapterSpec& adapter, int64_t tokens, const ModelSpec& spec) {
  if (tokens == 0) return;
  for (const Module& table : {Module::embedding(spec), Module::head(spec)}) {
    LazyChange& change = adapter.changes[table.path];
    if (!change.has(Role::kSaved))
      change.tensors[Role::kRows] = LazyTensor::filled({std::ssize(change.row_ids) + tokens, spec.hidden}, 0);
  }
}

int64_t count_parameters(const AdapterSpec& adapter, const std::string& path) {
  const auto found = adapter.changes.find(path);
  if (found == adapter.changes.end()) return 0;
  int64_t count = 0;
  for (const auto& [role, tensor] : found->second.tensors) {
    const bool is_the_embeddings =
        path == kHeadPath && adapter.tied_tables && (role == Role::kSaved || role == Role::kRows);
    if (role != Role::kBase && !is_the_embeddings) count += c10::multiply_integers(tensor.shape);
  }
  return count;
}

int64_t count_parameters(const AdapterSpec& adapter) {
  int64_t count = 0;
  for (const auto& [path, change] : adapter.changes) count += count_parameters(adapter, path);
  return count;
}

}  // namespace peftrun
