#include "report/metrics.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.hpp"
#include "core/json.hpp"
#include "run/file_names.hpp"

namespace peftrun {
namespace {

void add_metrics(OrderedJson& line, const std::string& prefix, const Scores& scores) {
  for (const auto& [name, value] : scores.metrics) line[prefix + name] = value;
}

// JSON has null for a value that is not finite.
double number(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }

std::optional<double> optional_number(const Json& line, const char* name) {
  return line.contains(name) ? std::optional(number(line.at(name))) : std::nullopt;
}

// Every field that is not one of these is the objective's.
constexpr std::array kCommonFields{
    "step",    "loss",           "learning_rate",   "grad_norm",  "tokens",  "target_tokens",
    "seconds", "gathered_bytes", "router_aux_loss", "loss_scale", "skipped", "samples"};

std::vector<SampleAnswer> read_samples(const OrderedJson& line) {
  std::vector<SampleAnswer> samples;
  for (const OrderedJson& stored : line.value("samples", OrderedJson::array())) {
    SampleAnswer& sample =
        samples.emplace_back(stored.at("prompt"), stored.at("completion"), stored.at("answer"));
    for (const auto& [name, value] : stored.at("scores").items())
      sample.scores.emplace_back(name, number(value));
  }
  return samples;
}

Scores read_scores(const Json& line, const std::string& prefix) {
  Scores scores{number(line.at(prefix + "loss"))};
  for (const auto& [name, value] : line.items()) {
    if (!name.starts_with(prefix)) continue;
    std::string bare = name.substr(prefix.size());
    if (std::ranges::count(kCommonFields, bare) == 0)
      scores.metrics.emplace_back(std::move(bare), number(value));
  }
  return scores;
}

EvalMetrics read_evaluation(Json line) {
  EvalMetrics evaluation{line.at("step")};
  for (const std::string name : line.value("scorers", Json::array())) {
    evaluation.answer_scores.emplace_back(name, number(line.at("eval_" + name)));
    line.erase("eval_" + name);
  }
  evaluation.cut_off = line.value("cut_off", 0);
  evaluation.scores = read_scores(line, "eval_");
  return evaluation;
}

}  // namespace

double EvalMetrics::operator[](std::string_view metric) const {
  const std::string_view name = metric.substr(std::string_view("eval_").size());
  if (name == "loss") return scores.loss;
  const auto scored = std::ranges::find(answer_scores, name, &Metrics::value_type::first);
  return scored != answer_scores.end() ? scored->second : scores[name];
}

bool is_better(std::string_view metric, double value, double than) {
  return !std::isnan(value) && (std::isnan(than) || (metric == "eval_loss" ? value < than : value > than));
}

bool is_better(std::string_view metric, const EvalMetrics& evaluation, const EvalMetrics& than) {
  if (is_better(metric, than[metric], evaluation[metric])) return false;
  return is_better(metric, evaluation[metric], than[metric]) ||
         is_better("eval_loss", evaluation.scores.loss, than.scores.loss);
}

OrderedJson samples_json(const std::vector<SampleAnswer>& samples) {
  OrderedJson list = OrderedJson::array();
  for (const SampleAnswer& sample : samples) {
    list.push_back({{"prompt", sample.prompt}, {"completion", sample.completion}, {"answer", sample.answer}});
    for (const auto& [name, value] : sample.scores) list.back()["scores"][name] = value;
  }
  return list;
}

History History::parse(std::string text) {
  History history;
  std::istringstream stream(text);
  for (std::string row; std::getline(stream, row);) {
    const Json line = parse_json(row, kMetricsFile);
    const auto samples =
        read_samples(line.contains("samples") ? OrderedJson::parse(row) : OrderedJson::object());
    if (line.contains("eval_loss")) {
      history.evaluations.push_back(read_evaluation(line));
      history.evaluations.back().samples = samples;
      continue;
    }
    history.steps.push_back({.step = line.at("step"),
                             .scores = read_scores(line, ""),
                             .router_aux_loss = optional_number(line, "router_aux_loss"),
                             .learning_rate = line.at("learning_rate"),
                             .grad_norm = number(line.at("grad_norm")),
                             .tokens = line.at("tokens"),
                             .trained_tokens = line.at("target_tokens"),
                             .seconds = line.at("seconds"),
                             .gathered_bytes = line.at("gathered_bytes"),
                             .loss_scale = optional_number(line, "loss_scale"),
                             .skipped = line.value("skipped", false)});
    history.steps.back().scores.samples = samples;
  }
  history.lines = std::move(text);
  return history;
}

int64_t History::evaluations_without_improvement(std::string_view metric) const {
  double record = NAN;
  int64_t count = 0;
  for (const EvalMetrics& evaluation : evaluations) {
    const bool improves = evaluation.step == 0 || is_better(metric, evaluation[metric], record);
    if (improves && evaluation.step > 0) record = evaluation[metric];
    count = improves ? 0 : count + 1;
  }
  return count;
}

const EvalMetrics* History::evaluation_at(int64_t step) const {
  const auto found = std::ranges::find(evaluations, step, &EvalMetrics::step);
  return found == evaluations.end() ? nullptr : &*found;
}

const EvalMetrics* History::best(std::string_view metric,
                                 const std::function<bool(int64_t)>& is_candidate) const {
  const EvalMetrics* best = nullptr;
  for (const EvalMetrics& evaluation : evaluations) {
    if (evaluation.step > 0 && (best == nullptr || is_better(metric, evaluation, *best)) &&
        (!is_candidate || is_candidate(evaluation.step)))
      best = &evaluation;
  }
  return best;
}

int64_t History::tokens() const {
  int64_t total = 0;
  for (const StepMetrics& step : steps) total += step.tokens;
  return total;
}

double History::seconds() const {
  double total = 0;
  for (const StepMetrics& step : steps) total += step.seconds;
  return total;
}

MetricsLog::MetricsLog(std::optional<fs::path> path, History earlier)
    : path_(std::move(path)), history_(std::move(earlier)) {
  if (!path_) return;
  StagedFile(*path_, history_.lines).commit();
  file_ = Descriptor(::open(path_->c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file_.get() < 0) fail_to_write(*path_);
}

void MetricsLog::add(const StepMetrics& metrics) {
  OrderedJson line{{"step", metrics.step},
                   {"loss", metrics.scores.loss},
                   {"learning_rate", metrics.learning_rate},
                   {"grad_norm", metrics.grad_norm},
                   {"tokens", metrics.tokens},
                   {"target_tokens", metrics.trained_tokens},
                   {"seconds", metrics.seconds},
                   {"gathered_bytes", metrics.gathered_bytes}};
  add_metrics(line, "", metrics.scores);
  if (metrics.router_aux_loss) line["router_aux_loss"] = *metrics.router_aux_loss;
  if (metrics.loss_scale) line.update({{"loss_scale", *metrics.loss_scale}, {"skipped", metrics.skipped}});
  if (!metrics.scores.samples.empty()) line["samples"] = samples_json(metrics.scores.samples);
  append(line.dump());
  history_.steps.push_back(metrics);
}

void MetricsLog::add(const EvalMetrics& metrics) {
  OrderedJson line{{"step", metrics.step}, {"eval_loss", metrics.scores.loss}};
  add_metrics(line, "eval_", metrics.scores);
  for (const auto& [name, value] : metrics.answer_scores) line["eval_" + name] = value;
  for (const auto& [name, value] : metrics.answer_scores) line["scorers"].push_back(name);
  if (!metrics.answer_scores.empty()) line["cut_off"] = metrics.cut_off;
  if (!metrics.samples.empty()) line["samples"] = samples_json(metrics.samples);
  append(line.dump());
  history_.evaluations.push_back(metrics);
}

void MetricsLog::append(const std::string& line) {
  history_.lines += line + "\n";
  if (path_) write_all(file_, line + "\n", *path_);
}

}  // namespace peftrun
