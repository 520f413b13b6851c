#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace peftrun {

constexpr double kFloat = 4;  // Bytes.

constexpr double real(int64_t count) { return static_cast<double>(count); }

// Of a micro-batch or a pass. They are real numbers, which no config can overflow.
struct BatchSize {
  double tokens = 0;  // That pass through the linear layers, where a pair's prompt may be shared.
  double places = 0;  // That attention sees: every token of every sequence.
  double labels = 0;
  double sequences = 0;

  BatchSize operator+(const BatchSize& other) const {
    return {tokens + other.tokens, places + other.places, labels + other.labels, sequences + other.sequences};
  }
  BatchSize operator*(double factor) const {
    return {tokens * factor, places * factor, labels * factor, sequences * factor};
  }
  void cover(const BatchSize& other) {
    *this = {std::max(tokens, other.tokens), std::max(places, other.places), std::max(labels, other.labels),
             std::max(sequences, other.sequences)};
  }
};

// Bytes, as a linear function of a BatchSize.
struct Cost {
  double token = 0;
  double place = 0;
  double label = 0;
  double fixed = 0;

  Cost operator+(const Cost& other) const {
    return {token + other.token, place + other.place, label + other.label, fixed + other.fixed};
  }
  Cost operator-(const Cost& other) const { return *this + other * -1; }
  Cost& operator+=(const Cost& other) { return *this = *this + other; }
  Cost operator*(double factor) const {
    return {token * factor, place * factor, label * factor, fixed * factor};
  }

  bool covers(const Cost& other) const {
    return token >= other.token && place >= other.place && label >= other.label && fixed >= other.fixed;
  }
  double at(const BatchSize& size) const {
    return token * size.tokens + place * size.places + label * size.labels + fixed;
  }
};

// One byte for each, and one in all.
constexpr Cost kToken{.token = 1};
constexpr Cost kPlace{.place = 1};
constexpr Cost kLabel{.label = 1};
constexpr Cost kOnce{.fixed = 1};

// The most that is held at any of several moments. Which one that is depends on the size.
class Peak {
 public:
  void add(const Cost& moment) {
    if (std::ranges::any_of(moments_, [&](const Cost& other) { return other.covers(moment); })) return;
    std::erase_if(moments_, [&](const Cost& other) { return moment.covers(other); });
    moments_.push_back(moment);
  }
  void add(const Peak& other, const Cost& beside = {}) {
    for (const Cost& moment : other.moments_) add(moment + beside);
  }

  double at(const BatchSize& size) const {
    double most = 0;
    for (const Cost& moment : moments_) most = std::max(most, moment.at(size));
    return most;
  }

 private:
  std::vector<Cost> moments_;
};

}  // namespace peftrun
