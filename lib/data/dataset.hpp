#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace peftrun {

constexpr int32_t kIgnoreLabel = -100;

// What a row's `label` says of its answer. The last two are the sides of a pair that was taken apart.
enum class Feedback : uint8_t { kNone, kGood, kBad, kChosen, kRejected };

// Labels are unshifted: labels[t] is what the model should predict from input_ids[0..t), or kIgnoreLabel.
// A preference pair is one example: its chosen sequence and then its rejected one, each with the prompt.
struct Example {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;
  int64_t rejected_start = 0;  // 0 unless it is a pair.
  Feedback feedback{};

  bool is_pair() const { return rejected_start > 0; }
  bool is_bad() const { return feedback == Feedback::kBad || feedback == Feedback::kRejected; }
  // What the model sees: the example itself, or a pair's two sides.
  std::vector<Example> sequences() const;

  int64_t tokens() const { return std::ssize(input_ids); }
  // Nothing comes before a sequence's first token, so its label never counts.
  int64_t trained_tokens() const;
  int64_t longest_sequence() const;
  // Whether every sequence has a trained token.
  bool is_scorable() const;
};

// Where the last run of labels begins and ends. Both are 0 if there is none.
std::pair<size_t, size_t> last_labelled_run(std::span<const int32_t> labels);

// Tokenized examples. Copies of a data set share the tokens.
class Dataset {
 public:
  // Copies the example. Either all are pairs or none, and the same goes for having feedback.
  void add(Example example);

  // Refers to the example, whose labels must directly follow its ids, in memory that keep_alive is given.
  void add_view(Example example);
  void keep_alive(std::shared_ptr<const void> memory) { memory_.push_back(std::move(memory)); }

  int64_t size() const { return std::ssize(entries_); }
  bool empty() const { return size() == 0; }
  Example operator[](int64_t index) const;

  int64_t total_tokens() const { return total_tokens_; }
  int64_t total_labels() const { return total_labels_; }
  bool has_feedback() const { return !feedback_.empty(); }
  int64_t bad_examples() const { return bad_examples_; }

  // A SHA-256 of the examples and their order. It reads them all, so keep the result.
  std::string fingerprint() const;

 private:
  struct Entry {
    const int32_t* input_ids;
    int32_t tokens;
    int32_t rejected_start;
  };

  std::vector<Entry> entries_;
  std::vector<Feedback> feedback_;  // By example, or empty.
  std::vector<std::shared_ptr<const void>> memory_;
  int64_t total_tokens_ = 0;
  int64_t total_labels_ = 0;
  int64_t bad_examples_ = 0;
};

}  // namespace peftrun
