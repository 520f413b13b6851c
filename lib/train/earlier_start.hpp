#pragma once

#include <optional>
#include <string>

#include "comm/world.hpp"
#include "config/config.hpp"
#include "core/json.hpp"

// What a run settled when it first started, and keeps when it is continued.
namespace peftrun {

// The value at the JSON pointer `place` in the record of the run in output.dir, or else in that of its newest
// checkpoint that has one. Null if there is none.
Json recorded_value(const Config& config, const std::string& place);

// The commit at which the run in output.dir took the config's hub model; empty if it did not. All ranks must
// call it.
std::string recorded_commit(const Config& config, World& world);

// `loaded` with a per-device batch made a global one: for the ranks on which the run in output.dir first
// started, or without such a run for `ranks`. All ranks must call it.
Config with_global_batch(const Config& loaded, int64_t ranks, World& world);

// Logs what became of a per-device batch, if there was one.
void announce_batch(const Config& config, int64_t ranks);

}  // namespace peftrun
