#pragma once

#include <cstddef>
#include <span>

// What the host reads back from a GPU that has computed nothing. Hold lock_gpu().
namespace emulator {

void note_launch(const char* mangled_name, void* const* arguments);

// The router's choices have been used on the GPU, so the next download is something else.
void forget_top_k();

// Zeros, which pass every check for finite values. After a top-k they are evenly drawn indices instead, since
// zeros would route every token to one expert.
void invent_result(std::span<std::byte> result);

}  // namespace emulator
