#pragma once

#include "config/config.hpp"
#include "config/errors.hpp"

namespace peftrun::config {

// That whatever chooses a best step or trial has held-out data, and a metric that is logged.
void check_evaluation_rules(const Config& config, Errors& errors);

}  // namespace peftrun::config
