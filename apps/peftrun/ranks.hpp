#pragma once

#include "command_line.hpp"

// The option --ranks.
namespace peftrun {

// If the command line asks for several ranks, and no launcher has started them, runs them and does not
// return.
void start_ranks_if_asked(int count, const char* const* arguments);

// Throws InputError if the job has another number of ranks than --ranks gives.
void check_ranks(const CommandLine& line, const World& world);

}  // namespace peftrun
