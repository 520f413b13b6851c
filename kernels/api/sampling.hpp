#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"
#include "kernels/dropout_mask.hpp"

namespace peftrun::kernels {

// In (0, 1), and finest near 0, where an unlikely token wins.
constexpr float kRaceStep = 0x1p-31F;
constexpr float race_draw(uint64_t key, uint32_t column) {
  constexpr float kHighest = 1 - 0x1p-24F;
  const float draw =
      (static_cast<float>(static_cast<int32_t>(dropout_draw(key, column) >> 1U)) + 0.5F) * kRaceStep;
  return draw < kHighest ? draw : kHighest;
}

// Draws a column of each row from softmax(x / temperature), by an exponential race: the winner has the
// highest p / -log(1 - race_draw(key, column)), and on a tie the lowest column. Unlike a search of the
// cumulative sum, that changes with the logits' rounding only where two columns all but tie. With a cap c
// above 0, a logit x stands for c tanh(x / c). A NaN logit, or without a cap an infinite one, makes the
// entropy NaN, and the token some column.
struct SampleTokens {
  Type type;
  const void* logits;    // [rows, width], 0 < width <= 2^24
  const uint64_t* keys;  // [rows]
  const float*
      least;  // [rows], or null: a lower logit, before the cap, is not drawn. At most the row's highest.
  int64_t rows;
  int64_t width;
  float inverse_temperature;
  float cap;
  int64_t* tokens;  // [rows]
  float* entropy;   // [rows], in nats, of the whole row.
};

}  // namespace peftrun::kernels
