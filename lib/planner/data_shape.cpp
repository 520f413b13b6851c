#include "planner/data_shape.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "config/sections/train.hpp"
#include "data/batching/batch_plan.hpp"
#include "data/batching/mismatches.hpp"
#include "data/batching/shared_prompts.hpp"

namespace peftrun {
namespace {

// In examples. These keep planning quick on any data.
constexpr int64_t kMostKept = int64_t{1} << 14;
constexpr int64_t kMostWeighed = int64_t{1} << 17;  // Or the first epoch, if that is more.
constexpr size_t kMostSampledSteps = 4;
constexpr int64_t kMostAssumed = int64_t{1} << 16;

ExampleShape shape_of(const Example& example) {
  return {SequenceLengths::of(example), shared_tokens(example), example.trained_tokens()};
}

Workload totals_of(const Dataset& data) {
  Workload work{.tokens = data.total_tokens()};
  for (int64_t i = 0; i < data.size(); ++i) {
    work.longest = std::max(work.longest, data[i].tokens());
    const int64_t unlabelled = data[i].tokens() - data[i].trained_tokens();
    work.shortest = i == 0 ? unlabelled : std::min(work.shortest, unlabelled);
  }
  work.examples = data.size();
  return work;
}

// The steps that have the most of one kind of token.
class LargestSteps {
 public:
  using Count = int64_t (*)(const ExampleShape&);

  LargestSteps(Count count, const std::vector<ExampleShape>& shapes) : count_(count), shapes_(shapes) {}

  void add(const std::vector<int64_t>& examples) {
    int64_t sum = 0;
    for (const int64_t index : examples) sum += count_(shapes_[index]);
    steps_.emplace(sum, examples);
    kept_ += std::ssize(examples);
    while (kept_ > kMostKept && steps_.size() > 1)
      kept_ -= std::ssize(steps_.extract(steps_.begin()).mapped());
  }

  int64_t size() const { return std::ssize(steps_); }

  void append_to(Workload& work) const {
    for (const auto& [sum, examples] : steps_) {
      std::vector<ExampleShape>& step = work.steps.emplace_back(examples.size());
      std::ranges::transform(examples, step.begin(), [&](int64_t index) { return shapes_[index]; });
    }
  }

  // The example in which that kind has the largest share.
  ExampleShape densest() const {
    return std::ranges::max(shapes_, {}, [&](const ExampleShape& shape) {
      return static_cast<double>(count_(shape)) / static_cast<double>(shape.lengths.tokens());
    });
  }

 private:
  Count count_;
  const std::vector<ExampleShape>& shapes_;
  std::multimap<int64_t, std::vector<int64_t>> steps_;
  int64_t kept_ = 0;
};

Workload training_of(const Dataset& data, const TrainConfig& config, bool shuffle) {
  Workload work = totals_of(data);
  if (data.empty()) return work;
  std::vector<ExampleShape> shapes(data.size());
  for (int64_t i = 0; i < data.size(); ++i) shapes[i] = shape_of(data[i]);
  std::vector<LargestSteps> kinds{{[](const ExampleShape& shape) { return shape.lengths.tokens(); }, shapes},
                                  {[](const ExampleShape& shape) { return shape.labels; }, shapes}};
  if (data[0].is_pair())
    kinds.emplace_back([](const ExampleShape& shape) { return shape.lengths.tokens() - shape.shared; },
                       shapes);

  const BatchPlan plan(data, config, shuffle);
  for (int64_t step = 0, weighed = 0; step < plan.steps() && weighed < std::max(kMostWeighed, data.size());
       ++step) {
    const std::vector<int64_t> examples = plan.examples(step);
    weighed += std::ssize(examples);
    for (LargestSteps& kind : kinds) kind.add(examples);
  }
  work.is_whole = kinds.front().size() == plan.steps();
  for (const LargestSteps& kind : kinds) {
    kind.append_to(work);
    if (work.is_whole) break;
    work.steps.push_back({kind.densest()});
  }
  return work;
}

Workload evaluation_of(const Dataset& data) {
  Workload work = totals_of(data);
  work.is_whole = data.size() <= kMostKept;
  if (data.empty() || !work.is_whole) return work;
  std::vector<ExampleShape>& shapes = work.steps.emplace_back(data.size());
  for (int64_t i = 0; i < data.size(); ++i) shapes[i] = shape_of(data[i]);
  return work;
}

// No prompt counts as shared, and every token as a label, so shorter answers packed otherwise need no more.
void add_answers_to(Workload& work, int64_t answers, int64_t answer_tokens) {
  for (std::vector<ExampleShape>& step : work.steps) {
    work.sampled_answers = std::max(work.sampled_answers, answers * std::ssize(step));
    for (const ExampleShape& prompt : std::exchange(step, {})) {
      const int64_t tokens = prompt.lengths.tokens() + answer_tokens;
      step.insert(step.end(), answers, {{tokens}, 0, tokens});
    }
  }
  work.tokens = answers * (work.tokens + work.examples * answer_tokens);
  work.longest += work.examples > 0 ? answer_tokens : 0;
  work.is_whole = work.examples == 0;
}

ExampleShape shape_of(const PromptAndAnswer& parts, int64_t max_length) {
  const int64_t tokens = parts.tokens_within(max_length);
  return {{tokens}, 0, tokens - parts.prompt};
}

void add_mismatched_step(Workload& work, const Dataset& data, std::span<const int64_t> examples,
                         int64_t max_length) {
  const std::vector<int64_t> donors = answer_donors(data, examples);
  std::vector<ExampleShape>& step = work.steps.emplace_back(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    step[i] =
        shape_of({PromptAndAnswer::of(data[examples[i]]).prompt, PromptAndAnswer::of(data[donors[i]]).answer},
                 max_length);
    work.longest = std::max(work.longest, step[i].lengths.tokens());
  }
}

// Where the steps are not all known, any prompt may meet the longest answer. Returns the sequence with the
// greatest share of labels.
ExampleShape allow_any_mismatch(Workload& work, const Dataset& data, int64_t max_length) {
  PromptAndAnswer longest;
  int64_t shortest_prompt = work.longest;
  for (int64_t i = 0; i < data.size(); ++i) {
    const auto [prompt, answer] = PromptAndAnswer::of(data[i]);
    longest = {std::max(longest.prompt, prompt), std::max(longest.answer, answer)};
    shortest_prompt = std::min(shortest_prompt, prompt);
  }
  work.longest = std::max(work.longest, longest.tokens_within(max_length));
  return shape_of({shortest_prompt, longest.answer}, max_length);
}

void cut(Workload& work, int64_t length, int64_t sides) {
  for (std::vector<ExampleShape>& step : work.steps) {
    for (auto& [lengths, shared, labels] : step) {
      lengths = {std::min(lengths.first, length), std::min(lengths.second, length)};
      shared = std::min(shared, length);
      labels = std::min(labels, lengths.tokens());
    }
  }
  work.longest = std::min(work.longest, sides * length);
}

}  // namespace

DataShape DataShape::of(const Datasets& data, const TrainConfig& config, bool shuffle) {
  constexpr int64_t kTokenBytes = 8;  // An id and a label.
  constexpr int64_t kExampleBytes =
      96;  // Its record's header, its entry, its place in the order, the objective's cache.
  return {
      .train = training_of(data.train, config, shuffle),
      .eval = evaluation_of(data.eval),
      .held_bytes = static_cast<double>(kTokenBytes * (data.train.total_tokens() + data.eval.total_tokens()) +
                                        kExampleBytes * (data.train.size() + data.eval.size()))};
}

DataShape DataShape::of_full_examples(SequenceLengths lengths, int64_t examples, bool has_eval) {
  const int64_t count = std::clamp<int64_t>(examples, 1, kMostAssumed);
  const Workload step{.steps = {std::vector(count, ExampleShape{lengths, 0, lengths.tokens()})},
                      .longest = lengths.tokens(),
                      .tokens = count * lengths.tokens(),
                      .examples = count};
  return {.train = step, .eval = has_eval ? step : Workload()};
}

void DataShape::add_answers(const Needs& needs) {
  // Steps differ only in their prompts, so the largest few stand for all.
  const auto tokens_of = [&](const std::vector<ExampleShape>& step) {
    int64_t tokens = 0;
    for (const ExampleShape& example : step) tokens += example.lengths.tokens() + needs.answer_tokens;
    return tokens;
  };
  std::ranges::sort(train.steps, std::greater(), tokens_of);
  train.steps.resize(std::min<size_t>(train.steps.size(), kMostSampledSteps));
  add_answers_to(train, needs.answers, needs.answer_tokens);
  if (needs.eval_answers > 0) {
    eval.steps.clear();
    add_answers_to(eval, needs.eval_answers, needs.answer_tokens);
  }
  eval.sampled_answers = needs.eval_answers * eval.examples;
  // The ids as they are sampled and as examples, the texts, and what later steps on a batch keep.
  constexpr double kBytesPerToken = 48;
  for (const Workload* work : {&train, &eval})
    held_bytes +=
        kBytesPerToken * static_cast<double>(work->sampled_answers) * static_cast<double>(work->longest);
}

// They are planned as if they had a gradient, which takes more.
void DataShape::add_mismatches(const Datasets& data, const TrainConfig& config, bool shuffle) {
  // Their copies: each token's id and label, and an example's allocations and indices.
  const auto hold = [&](int64_t tokens, int64_t examples) {
    held_bytes += static_cast<double>(8 * tokens + 192 * examples);
  };
  int64_t most_examples = 0;
  for (const std::vector<ExampleShape>& step : train.steps)
    most_examples = std::max(most_examples, std::ssize(step));
  if (!train.is_whole) {
    train.steps.push_back({allow_any_mismatch(train, data.train, data.max_length)});
  } else if (!data.train.empty()) {
    const BatchPlan plan(data.train, config, shuffle);
    for (int64_t step = 0; step < plan.steps(); ++step)
      add_mismatched_step(train, data.train, plan.examples(step), data.max_length);
  }
  hold(most_examples * train.longest, most_examples);
  if (!eval.is_whole) {
    allow_any_mismatch(eval, data.eval, data.max_length);
  } else if (!data.eval.empty()) {
    std::vector<int64_t> all(data.eval.size());
    std::iota(all.begin(), all.end(), int64_t{0});
    add_mismatched_step(eval, data.eval, all, data.max_length);
  }
  hold(eval.tokens, eval.examples);
}

void DataShape::label_prompts() {
  for (Workload* work : {&train, &eval}) {
    for (std::vector<ExampleShape>& step : work->steps) {
      for (ExampleShape& pair : step) pair.labels = pair.lengths.tokens() - pair.shared;
    }
  }
  // An evaluation copies all its pairs, to give them those labels.
  constexpr int64_t kCopiedTokenBytes = 12;
  constexpr int64_t kCopiedPairBytes = 160;
  held_bytes += static_cast<double>(kCopiedTokenBytes * eval.tokens + kCopiedPairBytes * eval.examples);
}

DataShape DataShape::cut_to(int64_t length, int64_t sides) const {
  DataShape shorter = *this;
  cut(shorter.train, length, sides);
  cut(shorter.eval, length, sides);
  shorter.questions.longest_prompt = std::min(questions.longest_prompt, length);
  return shorter;
}

}  // namespace peftrun
