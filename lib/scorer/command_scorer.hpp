#pragma once

#include <optional>

#include "core/process/child_process.hpp"
#include "scorer/scorer.hpp"

namespace peftrun {

// A user's program, which gets a line of JSON for each answer and prints a line with a number. It may serve
// any number of them, and is started again if it exits with code 0 after one.
class CommandScorer final : public Scorer {
 public:
  explicit CommandScorer(ScorerConfig config);

  double score(const Question& question, const Completion& completion) override;

 private:
  void start();
  void refuse_further_line(const Question& question, double seconds);
  std::string ask(const Question& question, const std::string& request);
  [[noreturn]] void fail(const Question& question, std::string_view problem);

  ScorerConfig config_;
  std::optional<ChildProcess> process_;
  bool has_answered_ = false;  // This process.
};

}  // namespace peftrun
