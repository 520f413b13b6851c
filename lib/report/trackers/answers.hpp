#pragma once

#include <span>
#include <string>

#include "core/json.hpp"
#include "report/metrics.hpp"

// An evaluation's sample answers, in the forms that trackers show.
namespace peftrun {

// Adds a row for each to {"columns": [...], "data": [[...], ...]}, which may start as null. A scorer that the
// table has not had gets a column.
void add_answer_rows(Json& table, int64_t step, std::span<const SampleAnswer> samples);

std::string answers_markdown(std::span<const SampleAnswer> samples);

}  // namespace peftrun
