#pragma once

#include <string>

#include "report/metrics.hpp"

// Generated answers and their scores, for a terminal.
namespace peftrun {

// The scorers' means, and how many answers were cut off.
std::string describe_answers(const EvalMetrics& evaluation);

// The prompt, the right answer, and then each labelled completion with its scores, on a line apiece. Long
// texts lose their middle. All the samples are for one question.
std::string describe_sample(const std::vector<std::pair<std::string, const SampleAnswer*>>& by_label);

}  // namespace peftrun
