#pragma once

#include <cstddef>

#include "kernels/api/backend.hpp"

// Number formats, written from their definitions so that they share nothing with a back end's conversions.
namespace peftrun::kernels::check {

// kInt64 holds what a double can: integers up to 2^53.
enum class Format { kFloat32, kBFloat16, kFloat16, kByte, kInt32, kInt64 };

Format format_of(Type type);
size_t size_of(Format format);

// The nearest value that the format holds; ties go to even.
double round_to(Format format, double value);

// Rounds the value.
void encode(Format format, double value, std::byte* to);
double decode(Format format, const std::byte* from);

}  // namespace peftrun::kernels::check
