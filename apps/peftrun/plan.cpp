#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "config/sections/model.hpp"
#include "config/sweep.hpp"
#include "core/json.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

struct Part {
  const char* name;
  const char* meaning;
  double Footprint::* bytes;
};

constexpr auto kParts = std::to_array<Part>({
    {"base", "its shard of the frozen weights, and any that it keeps dequantized", &Footprint::base},
    {"gather_buffers", "two blocks, or two parts of them", &Footprint::gather_buffers},
    {"adapter", "whole on every rank", &Footprint::adapter},
    {"optimizer", "its share of the gradients and moments", &Footprint::optimizer},
    {"activations", "kept through a pass", &Footprint::activations},
    {"working", "of one block, lm_head, loading, saving or merging", &Footprint::working},
    {"runtime", "the program, the data and the allocator's holes", &Footprint::runtime},
});

const char* offload_name(const MemoryPlan& plan) {
  if (plan.offload_weights) return plan.offload_inputs ? "both" : "weights";
  return plan.offload_inputs ? "activations" : "none";
}

template <typename Value>
OrderedJson or_null(const std::optional<Value>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

size_t most_at_once(const MemoryChoice& choice) {
  return std::ranges::max(choice.waves, {}, &Wave::size).size();
}

void print_plan_json(const JobPlan& report) {
  const auto& [job, machine, choice, steps, advice] = report;
  const JobShape& shape = job.shapes.front();
  OrderedJson parts;
  int64_t total = 0;
  for (const Part& part : kParts) {
    const int64_t bytes = whole_bytes(choice.footprint.*part.bytes);
    parts[part.name] = bytes;
    total += bytes;
  }
  const MemoryPlan& plan = choice.plan;
  OrderedJson result{
      {"fits", choice.fits()},
      {"device", machine.has_gpus ? "cuda" : "cpu"},
      {"dtype", dtype_name(machine.dtype)},
      {"ranks", machine.ranks},
      {"bytes_per_rank", total},
      {"parts", parts},
      {"memory", or_null(machine.rank_bytes)},
      {"memory_held_by_others", machine.held_bytes},
      {"bytes_per_host", whole_bytes(choice.footprint.host)},
      {"host_memory", or_null(machine.host_bytes)},
      {"steps", or_null(steps)},
      {"parameters", shape.model.parameters()},
      {"trainable_parameters", count_parameters(shape.adapter)},
      {"longest_example", shape.data.train.longest},
      {"settings",
       {{"micro_batch_tokens", plan.micro_batch_tokens},
        {"gradient_checkpointing", plan.recompute},
        {"offload", offload_name(plan)},
        {"expert_units", plan.expert_units},
        {"keeps_dequantized_weights", plan.keeps_weights},
        {"keeps_gathered_base", plan.keeps_base},
        {"answers_at_once", shape.needs.samples() ? OrderedJson(plan.sampled_sequences) : OrderedJson()},
        {"micro_batches_per_sweep", plan.micro_batches_per_training_pass}}},
      {"per_step",
       {{"sweeps", choice.traffic.passes},
        {"gathered_bytes", whole_bytes(choice.traffic.gathered)},
        {"adapter_bytes", whole_bytes(choice.traffic.adapter)},
        {"offload_bytes", whole_bytes(choice.traffic.offload)}}},
      {"advice", advice},
      {"data_problem", or_null(job.data_problem)}};
  if (shape.teacher) {
    result["teacher"] = {{"parameters", shape.teacher->model.parameters()},
                         {"shares_base", shape.teacher->shares_base}};
  }
  if (job.config.sweep->trials() > 0) {
    result["sweep"] = {
        {"trials", job.shapes.size()}, {"at_once", most_at_once(choice)}, {"waves", choice.waves.size()}};
  }
  fmt::print("{}\n", result.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
}

void print_plan_text(const JobPlan& report) {
  const auto& [job, machine, choice, steps, advice] = report;
  const JobShape& shape = job.shapes.front();
  const auto size = [](double bytes) { return format_bytes(whole_bytes(bytes)); };
  const auto millions = [](int64_t count) { return static_cast<double>(count) / 1e6; };
  const auto line = [](const char* title, const std::string& text) { fmt::print("{:<11}{}\n", title, text); };
  const auto of_limit = [](std::optional<int64_t> limit) {
    return limit ? " of " + format_bytes(*limit) : "";
  };
  const auto& [plan, footprint, traffic, fullness, waves] = choice;

  const std::optional<StoredFormat>& stored = shape.model.spec.quantized;
  line("Model", fmt::format("{:.1f}M parameters, {}", millions(shape.model.parameters()),
                            stored ? stored->describe() : name_of(job.config.model->quantization)));
  line("Adapter", fmt::format("{}: {:.2f}M trainable parameters", shape.adapter.describe(),
                              millions(count_parameters(shape.adapter))));
  if (shape.teacher) {
    const std::optional<StoredFormat>& format = shape.teacher->model.spec.quantized;
    const Quantization quantization =
        shape.needs.teacher->quantization.value_or(job.config.model->quantization);
    line("Teacher", shape.teacher->shares_base
                        ? "on the student's base, with no second copy"
                        : fmt::format("{:.1f}M parameters, {}, counted in the parts below",
                                      millions(shape.teacher->model.parameters()),
                                      format ? format->describe() : name_of(quantization)));
  }
  if (job.config.sweep->trials() > 0) {
    line("Sweep",
         fmt::format("{} trials, of which that is the first; {} at once, in {} wave{}", job.shapes.size(),
                     most_at_once(choice), waves.size(), waves.size() == 1 ? "" : "s"));
  }
  line("Ranks",
       fmt::format("{} on {}, {} to a host, computing in {}", machine.ranks,
                   machine.has_gpus ? "GPUs" : "CPUs", machine.ranks_per_host, dtype_name(machine.dtype)));
  line("Data",
       fmt::format(fmt::runtime(job.data_problem ? "unknown, so every example is taken to have {} tokens"
                                                 : "the longest example has {} tokens"),
                   shape.data.train.longest));
  line("Steps", steps ? std::to_string(*steps) : "unknown without the data");
  line("Settings",
       fmt::format("micro_batch_tokens {}, gradient_checkpointing {}, offload {}{}{}",
                   plan.micro_batch_tokens, plan.recompute, offload_name(plan),
                   plan.expert_units > 0 ? fmt::format(", expert_units {}", plan.expert_units) : "",
                   plan.keeps_weights ? ", dequantized weights kept" : ""));
  if (shape.needs.samples()) {
    line("Sampling", fmt::format("{} answers a step, up to {} at once on a rank{}",
                                 shape.data.train.sampled_answers, plan.sampled_sequences,
                                 machine.shard_ranks == 1 ? ""
                                 : plan.keeps_base        ? ", over the whole base, gathered once"
                                                          : ", gathering the base for each token"));
  }
  line("A step",
       fmt::format("{} pass{}; a rank receives {} of the base and {} of the adapter{}", traffic.passes,
                   traffic.passes == 1 ? "" : "es", size(traffic.gathered), size(traffic.adapter),
                   traffic.offload > 0 ? ", and offload copies " + size(traffic.offload) : ""));
  line("A host", size(footprint.host) + of_limit(machine.host_bytes));
  line("A rank", size(footprint.total()) + of_limit(machine.rank_bytes) + describe_held_memory(machine));
  for (const Part& part : kParts)
    fmt::print("  {:<15}{:>10}  {}\n", part.name, size(footprint.*part.bytes), part.meaning);

  if (choice.fits()) {
    fmt::print("It fits{}{}.\n", choice.is_tight() ? ", barely" : "",
               machine.host_bytes ? "" : ", if a host has that much; --host-memory plans for a given host");
    return;
  }
  fmt::print("It does not fit: {}. To make it fit:\n", describe_need(footprint, machine));
  for (const std::string& way : advice) fmt::print("  {}{}\n", &way == advice.data() ? "" : "or ", way);
}

}  // namespace

void run_plan(const Launch& launch, const PlanOptions& options, World& world) {
  const std::optional<JobPlan> plan = plan_job(launch.request(), options.machine, world);
  if (plan) (options.json ? print_plan_json : print_plan_text)(*plan);
}

}  // namespace peftrun
