#pragma once

#include <string>

#include "report/metrics.hpp"

// Generated answers and their scores, for a terminal.
namespace peftrun {

// "exact_match 0.250  number 0.500".
std::string describe_scores(const Metrics& scores);

// The prompt, the right answer, and then each labelled completion with its scores, on a line apiece. Long
// texts lose their middle. All the samples are for one question.
std::string describe_sample(const std::vector<std::pair<std::string, const SampleAnswer*>>& by_label);

}  // namespace peftrun
