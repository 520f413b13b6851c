#include "data/dataset.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/sha256.hpp"

namespace peftrun {
namespace {

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

int64_t count_labels(std::span<const int32_t> labels) {
  return labels.empty() ? 0 : std::ssize(labels) - 1 - std::ranges::count(labels.subspan(1), kIgnoreLabel);
}

}  // namespace

std::vector<Example> Example::sequences() const {
  if (!is_pair()) return {*this};
  return {{input_ids.first(rejected_start), labels.first(rejected_start)},
          {input_ids.subspan(rejected_start), labels.subspan(rejected_start)}};
}

int64_t Example::trained_tokens() const {
  return count_labels(labels.first(rejected_start)) + count_labels(labels.subspan(rejected_start));
}

int64_t Example::longest_sequence() const { return std::max(rejected_start, tokens() - rejected_start); }

bool Example::is_scorable() const {
  return std::ranges::all_of(sequences(),
                             [](const Example& sequence) { return sequence.trained_tokens() > 0; });
}

std::pair<size_t, size_t> last_labelled_run(std::span<const int32_t> labels) {
  size_t end = labels.size();
  while (end > 0 && labels[end - 1] == kIgnoreLabel) --end;
  size_t begin = end;
  while (begin > 0 && labels[begin - 1] != kIgnoreLabel) --begin;
  return {begin, end};
}

void Dataset::add(Example example) {
  const auto copy =
      std::make_shared<std::vector<int32_t>>(example.input_ids.begin(), example.input_ids.end());
  copy->insert(copy->end(), example.labels.begin(), example.labels.end());
  keep_alive(copy);
  const std::span values(*copy);
  add_view({values.first(example.tokens()), values.subspan(example.tokens()), example.rejected_start,
            example.feedback});
}

void Dataset::add_view(Example example) {
  const int32_t* const ids = example.input_ids.data();
  ensure(example.input_ids.size() == example.labels.size() && example.labels.data() == ids + example.tokens(),
         "an example's ids are followed by a label for each");
  ensure(empty() || example.is_pair() == (*this)[0].is_pair(), "pairs are not mixed with other examples");
  if (example.feedback != Feedback::kNone) feedback_.push_back(example.feedback);
  if (example.is_bad()) ++bad_examples_;
  entries_.push_back(
      {ids, static_cast<int32_t>(example.tokens()), static_cast<int32_t>(example.rejected_start)});
  ensure(!has_feedback() || feedback_.size() == entries_.size(), "all examples have feedback, or none");
  total_tokens_ += example.tokens();
  total_labels_ += example.trained_tokens();
}

Example Dataset::operator[](int64_t index) const {
  ensure(index >= 0 && index < size(), "an example's index lies within the data set");
  const Entry& entry = entries_[index];
  return {std::span(entry.input_ids, entry.tokens), std::span(entry.input_ids + entry.tokens, entry.tokens),
          entry.rejected_start, has_feedback() ? feedback_[index] : Feedback::kNone};
}

// Output folders record it, so its bytes are fixed: where each example starts and the last ends, all the ids,
// all the labels, where each pair divides, and any feedback.
std::string Dataset::fingerprint() const {
  Sha256 hash;
  const auto add_number = [&](int64_t number) { hash.add(bytes_of<int64_t>({&number, 1})); };
  hash.add(fmt::format("{} examples\n", size()));
  int64_t start = 0;
  add_number(start);
  for (const Entry& entry : entries_) add_number(start += entry.tokens);
  for (int64_t i = 0; i < size(); ++i) hash.add(bytes_of((*this)[i].input_ids));
  for (int64_t i = 0; i < size(); ++i) hash.add(bytes_of((*this)[i].labels));
  for (const Entry& entry : entries_) {
    if (entry.rejected_start > 0) add_number(entry.rejected_start);
  }
  if (has_feedback()) hash.add(bytes_of<Feedback>(feedback_));
  return hash.finish();
}

}  // namespace peftrun
