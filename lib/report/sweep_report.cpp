#include "report/sweep_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/strings.hpp"
#include "report/chart.hpp"

namespace peftrun {
namespace {

using TrialStatus = TrialReport::Status;

const char* status_name(TrialStatus status) {
  return std::array{"finished", "unfinished", "diverged"}.at(static_cast<size_t>(status));
}

std::string setting_text(const OrderedJson& value) {
  if (value.is_number_float()) return fmt::format("{:g}", value.get<double>());
  if (value.is_string()) return escape_controls(value.get<std::string>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const OrderedJson& item : value) items.push_back(setting_text(item));
  return "[" + join(items, ",") + "]";
}

std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}", row[i], widths[i] + 2);
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace

std::string describe_settings(const OrderedJson& settings) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : settings.items())
    parts.push_back(key.substr(key.find('.') + 1) + " " + setting_text(value));
  return join(parts);
}

SweepReport::SweepReport(std::string metric, std::vector<TrialReport> trials)
    : metric_(std::move(metric)), trials_(std::move(trials)) {
  std::ranges::stable_sort(trials_, [&](const TrialReport& one, const TrialReport& other) {
    return one.result && other.result ? is_better(metric_, *one.result, *other.result)
                                      : one.status < other.status;
  });
}

const TrialReport* SweepReport::best() const {
  return trials_.front().status == TrialStatus::kFinished ? &trials_.front() : nullptr;
}

bool SweepReport::is_finished() const {
  return std::ranges::count(trials_, TrialStatus::kUnfinished, &TrialReport::status) == 0;
}

OrderedJson SweepReport::json() const {
  OrderedJson document{{"finished", is_finished()}, {"metric", metric_}};
  for (const TrialReport& trial : trials_) {
    OrderedJson entry{{"dir", trial.dir},
                      {"settings", trial.settings},
                      {metric_, nullptr},
                      {"status", status_name(trial.status)}};
    if (trial.result) {
      entry.update({{"step", trial.result->step}, {"eval_loss", trial.result->scores.loss}});
      for (const Metrics* metrics : {&trial.result->scores.metrics, &trial.result->answer_scores}) {
        for (const auto& [name, value] : *metrics) entry["eval_" + name] = value;
      }
    }
    if (trial.status == TrialStatus::kDiverged) entry["error"] = trial.failure;
    document["trials"].push_back(std::move(entry));
  }
  return document;
}

std::string SweepReport::table() const {
  std::vector<std::string> metrics{metric_};
  if (metric_ != "eval_loss") metrics.emplace_back("eval_loss");
  const EvalMetrics first = trials_.front().result.value_or(EvalMetrics());
  for (const auto& [name, value] : first.answer_scores) {
    if ("eval_" + name != metric_) metrics.push_back("eval_" + name);
  }
  std::vector<std::vector<std::string>> rows{{"trial"}};
  std::ranges::copy(metrics, std::back_inserter(rows.back()));
  rows.back().emplace_back("step");
  for (const auto& [key, value] : trials_.front().settings.items()) rows.back().push_back(key);
  for (const TrialReport& trial : trials_) {
    std::vector<std::string>& row = rows.emplace_back(1, trial.name());
    for (const std::string& metric : metrics)
      row.push_back(trial.result ? fmt::format("{:.4f}", (*trial.result)[metric]) : "-");
    if (!trial.result) row[1] = status_name(trial.status);
    row.push_back(trial.result ? std::to_string(trial.result->step) : "-");
    for (const OrderedJson& value : trial.settings) row.push_back(setting_text(value));
  }
  return aligned(rows);
}

std::string SweepReport::chart() const {
  // Okabe and Ito's, for the best trials.
  constexpr std::array kColors{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                               "#e69f00", "#56b4e9", "#000000", "#b5a800"};
  Chart chart{.title = metric_ + " of each trial over the steps", .unit = metric_, .has_long_names = true};
  for (size_t place = trials_.size(); place-- > 0;) {
    const TrialReport& trial = trials_[place];
    Chart::Curve& curve = chart.curves.emplace_back("", "#c8c8c8");
    curve.is_sampled = trial.evaluations.size() <= 2;
    for (const EvalMetrics& evaluation : trial.evaluations) {
      curve.points.push_back({static_cast<double>(evaluation.step), evaluation[metric_]});
      chart.last_step = std::max(chart.last_step, curve.points.back().step);
    }
    // A trial that blows up must not flatten the others.
    if (metric_ == "eval_loss" && !curve.points.empty())
      chart.ceiling = std::max(chart.ceiling.value_or(0), 1.5 * curve.points.front().value);
    if (place >= kColors.size()) continue;
    curve.color = kColors.at(place);
    curve.name = trial.name() + ": " + describe_settings(trial.settings);
    if (trial.status == TrialStatus::kDiverged) curve.name += " (diverged)";
  }
  return chart.svg();
}

}  // namespace peftrun
