#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace peftrun {

constexpr int32_t kIgnoreLabel = -100;

// Labels are unshifted: labels[t] is what the model should predict from input_ids[0..t), or kIgnoreLabel.
// A preference pair is one example: its chosen sequence and then its rejected one, each with the prompt.
struct Example {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;
  int64_t rejected_start = 0;  // 0 unless it is a pair.

  bool is_pair() const { return rejected_start > 0; }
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
  // Copies the example. Either all are pairs, or none.
  void add(Example example);

  // Refers to the example, whose labels must directly follow its ids, in memory that keep_alive is given.
  void add_view(Example example);
  void keep_alive(std::shared_ptr<const void> memory) { memory_.push_back(std::move(memory)); }

  int64_t size() const { return std::ssize(entries_); }
  bool empty() const { return size() == 0; }
  Example operator[](int64_t index) const;

  int64_t total_tokens() const { return total_tokens_; }
  int64_t total_labels() const { return total_labels_; }

  // A SHA-256 of the examples and their order. It reads them all, so keep the result.
  std::string fingerprint() const;

 private:
  struct Entry {
    const int32_t* input_ids;
    int32_t tokens;
    int32_t rejected_start;
  };

  std::vector<Entry> entries_;
  std::vector<std::shared_ptr<const void>> memory_;
  int64_t total_tokens_ = 0;
  int64_t total_labels_ = 0;
};

}  // namespace peftrun
