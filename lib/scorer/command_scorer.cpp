#include "scorer/command_scorer.hpp"

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"

namespace peftrun {
namespace {

constexpr const char* kProtocol =
    "it must print one number for each line that it reads, at once, and anything else to stderr";

std::string quoted_line(const std::string& line) {
  constexpr size_t kLongest = 200;
  return Json(line.substr(0, kLongest)).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

CommandScorer::CommandScorer(ScorerConfig config) : config_(std::move(config)) { start(); }

void CommandScorer::start() {
  has_answered_ = false;
  try {
    process_.emplace(config_.command);
  } catch (const InputError& error) {
    throw InputError(
        "the scorer '{}': {}; give the program and each argument apart, as in [python, reward.py]",
        config_.name, error.what());
  }
}

void CommandScorer::fail(const Question& question, std::string_view problem) {
  process_.reset();
  throw RunError("the scorer '{}', on the answer to {}, {}", config_.name, question.prompt.place, problem);
}

// It would be taken for the next answer's score.
void CommandScorer::refuse_further_line(const Question& question, double seconds) {
  std::string line;
  if (has_answered_ && process_->read_line(line, seconds) == ChildProcess::Outcome::kDone)
    fail(question, fmt::format("printed a line too many, {}; {}", quoted_line(line), kProtocol));
}

std::string CommandScorer::ask(const Question& question, const std::string& request) {
  using Outcome = ChildProcess::Outcome;
  if (!process_) start();
  refuse_further_line(question, 0);
  std::string line;
  Outcome outcome = process_->write(request, config_.timeout_seconds);
  if (outcome != Outcome::kTimedOut) outcome = process_->read_line(line, config_.timeout_seconds);
  if (outcome == Outcome::kDone) return line;
  if (outcome == Outcome::kTimedOut) {
    fail(question, fmt::format("gave no number within {:g}s; {}. If it is only slow, raise its `timeout`",
                               config_.timeout_seconds, kProtocol));
  }
  const std::string ending = process_->finish(config_.timeout_seconds).value_or("closed its stdout");
  if (!has_answered_ || ending != "exited with code 0")
    fail(question, ending + " without giving a number; see its own messages above");
  start();
  return ask(question, request);
}

double CommandScorer::score(const Question& question, const Completion& completion) {
  OrderedJson request = OrderedJson::parse(question.row);
  request["completion"] = completion.text;
  request["completion_ids"] = std::vector(completion.ids.begin(), completion.ids.end());
  const std::string line = ask(question, request.dump(-1, ' ', /*ensure_ascii=*/true) + "\n");
  has_answered_ = true;
  char* end = nullptr;
  const double number = std::strtod(line.c_str(), &end);
  const bool is_alone = line.find_first_not_of(" \t", end - line.c_str()) == std::string::npos;
  if (end == line.c_str() || !is_alone || !std::isfinite(number))
    fail(question, fmt::format("printed {}, which is not a finite number; {}", quoted_line(line), kProtocol));
  constexpr double kMomentSeconds = 0.001;
  refuse_further_line(question, kMomentSeconds);
  return number;
}

}  // namespace peftrun
