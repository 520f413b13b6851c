#include "planner/data_shape.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "config/sections/train.hpp"
#include "data/batching/batch_plan.hpp"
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

DataShape DataShape::cut_to(int64_t length, int64_t sides) const {
  DataShape shorter = *this;
  cut(shorter.train, length, sides);
  cut(shorter.eval, length, sides);
  shorter.questions.longest_prompt = std::min(questions.longest_prompt, length);
  return shorter;
}

}  // namespace peftrun
