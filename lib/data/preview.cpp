#include "data/preview.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "core/strings.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

constexpr int64_t kMostBins = 10;
constexpr int64_t kBarWidth = 40;

// Of an example, or of a pair's longer side: what data.max_length limits.
struct Lengths {
  struct Bin {
    int64_t from = 0;
    int64_t to = 0;  // Inclusive.
    int64_t examples = 0;
  };

  explicit Lengths(const Dataset& dataset) : sorted(dataset.size()) {
    for (int64_t i = 0; i < dataset.size(); ++i) sorted[i] = dataset[i].longest_sequence();
    std::ranges::sort(sorted);
  }

  // By nearest rank.
  int64_t percentile(int64_t percent) const { return sorted[(std::ssize(sorted) * percent + 99) / 100 - 1]; }

  // A bin's width is a power of two.
  std::vector<Bin> histogram() const {
    int64_t width = 1;
    while (sorted.back() / width - sorted.front() / width >= kMostBins) width *= 2;
    std::vector<Bin> bins;
    for (int64_t from = sorted.front() / width * width; from <= sorted.back(); from += width) {
      bins.push_back(
          {from, from + width - 1,
           std::ranges::lower_bound(sorted, from + width) - std::ranges::lower_bound(sorted, from)});
    }
    return bins;
  }

  std::vector<int64_t> sorted;
};

bool is_trained(const Example& sequence, size_t i) { return i > 0 && sequence.labels[i] != kIgnoreLabel; }

// A decoder may drop the space that a text starts with, so a run is decoded behind the tokens before it.
std::string run_text(const Example& sequence, size_t begin, size_t end, const Tokenizer* tokenizer) {
  const std::span<const int32_t> run = sequence.input_ids.subspan(begin, end - begin);
  if (tokenizer == nullptr) return fmt::format("{}", fmt::join(run, " "));
  const size_t context = std::min<size_t>(begin, 4);
  const std::string before = tokenizer->decode(sequence.input_ids.subspan(begin - context, context), false);
  const std::string both =
      tokenizer->decode(sequence.input_ids.subspan(begin - context, end - begin + context), false);
  return both.starts_with(before) ? both.substr(before.size()) : tokenizer->decode(run, false);
}

std::string marked_text(const Example& sequence, const Tokenizer* tokenizer, bool in_color) {
  std::string text;
  for (size_t begin = 0, end = 0; begin < sequence.input_ids.size(); begin = end) {
    const bool marked = is_trained(sequence, begin);
    while (end < sequence.input_ids.size() && is_trained(sequence, end) == marked) ++end;
    if (tokenizer == nullptr && begin > 0) text += ' ';
    const std::string run = escape_controls(run_text(sequence, begin, end, tokenizer));
    text += !marked ? run : (in_color ? "\x1b[32m⟦" + run + "⟧\x1b[0m" : "⟦" + run + "⟧");
  }
  return text.ends_with('\n') ? text : text + '\n';
}

const char* feedback_note(const Example& example) {
  if (example.feedback == Feedback::kNone) return "";
  return example.is_bad() ? ", bad" : ", good";
}

std::string summary(std::string_view name, const Dataset& dataset, const RowCounts& counts) {
  const int64_t bad = dataset.bad_examples();
  return fmt::format(
      "{}: {} example{}{}, {} tokens, {} trained; {} truncated, {} dropped, {} split.\n", name,
      dataset.size(), dataset.size() == 1 ? "" : "s",
      dataset.has_feedback() ? fmt::format(" ({} good, {} bad)", dataset.size() - bad, bad) : "",
      dataset.total_tokens(), dataset.total_labels(), counts.truncated, counts.dropped, counts.split);
}

OrderedJson sequence_json(const Example& sequence, const Tokenizer* tokenizer) {
  OrderedJson shown{{"input_ids", std::vector(sequence.input_ids.begin(), sequence.input_ids.end())},
                    {"labels", std::vector(sequence.labels.begin(), sequence.labels.end())}};
  if (tokenizer != nullptr) shown["text"] = tokenizer->decode(sequence.input_ids, false);
  if (sequence.feedback != Feedback::kNone) shown["label"] = !sequence.is_bad();
  return shown;
}

OrderedJson figures_json(const Dataset& dataset, const RowCounts& counts) {
  OrderedJson figures{{"examples", dataset.size()},       {"truncated", counts.truncated},
                      {"dropped", counts.dropped},        {"split", counts.split},
                      {"tokens", dataset.total_tokens()}, {"target_tokens", dataset.total_labels()},
                      {"duplicates", counts.duplicates}};
  if (dataset.has_feedback())
    figures.update({{"good", dataset.size() - dataset.bad_examples()}, {"bad", dataset.bad_examples()}});
  return figures;
}

}  // namespace

std::string preview_text(const Datasets& data, const Tokenizer* tokenizer, int64_t count, bool in_color) {
  std::string text;
  for (int64_t i = 0; i < std::min(count, data.train.size()); ++i) {
    const std::vector<Example> sequences = data.train[i].sequences();
    for (size_t side = 0; side < sequences.size(); ++side) {
      const char* name =
          sequences.size() == 1 ? feedback_note(sequences[0]) : (side == 0 ? ", chosen" : ", rejected");
      text +=
          fmt::format("Example {}{}: {} tokens, {} trained\n{}\n", i + 1, name, sequences[side].tokens(),
                      sequences[side].trained_tokens(), marked_text(sequences[side], tokenizer, in_color));
    }
    if (!data.train_rows) continue;
    const Question& row = (*data.train_rows)[i];
    text += fmt::format("The right answer: {}\n\n",
                        row.has_answer ? escape_controls(row.answer) : "none is given");
  }
  if (count > 0) {
    text += data.train.has_feedback() ? "What stands between ⟦ and ⟧ becomes likelier in a good example, and "
                                        "less likely in a bad one.\n\n"
            : data.train.total_labels() == 0
                ? "These are prompts: the model writes the rest, and learns from that.\n\n"
                : "The model learns to predict what stands between ⟦ and ⟧.\n\n";
  }

  const Lengths lengths(data.train);
  text +=
      fmt::format("Lengths in tokens: least {}, median {}, 95% up to {}, most {}\n", lengths.sorted.front(),
                  lengths.percentile(50), lengths.percentile(95), lengths.sorted.back());
  const std::vector<Lengths::Bin> bins = lengths.histogram();
  const int64_t fullest = std::ranges::max(bins, {}, &Lengths::Bin::examples).examples;
  for (const auto& [from, to, examples] : bins) {
    const std::string bar((examples * kBarWidth + fullest - 1) / fullest, '#');
    text += fmt::format("{:>7} - {:<7}{:>8}{}{}\n", from, to, examples, bar.empty() ? "" : " ", bar);
  }
  text += "\n" + summary("Training", data.train, data.train_counts);
  if (!data.eval.empty()) text += summary("Evaluation", data.eval, data.eval_counts);
  text += fmt::format("Duplicate rows: {}.", data.train_counts.duplicates + data.eval_counts.duplicates);
  if (!data.eval.empty()) text += fmt::format(" Held-out rows that are also trained on: {}.", data.overlap);
  return text + '\n';
}

std::string preview_json(const Datasets& data, const Tokenizer* tokenizer, int64_t count) {
  OrderedJson document = figures_json(data.train, data.train_counts);
  if (!data.eval.empty()) {
    document["eval"] = figures_json(data.eval, data.eval_counts);
    document["eval"]["overlap"] = data.overlap;
  }
  for (const auto& [from, to, examples] : Lengths(data.train).histogram())
    document["histogram"].push_back({{"from", from}, {"to", to}, {"examples", examples}});
  OrderedJson& list = document["rows"] = OrderedJson::array();
  for (int64_t i = 0; i < std::min(count, data.train.size()); ++i) {
    const std::vector<Example> sides = data.train[i].sequences();
    list.push_back(sides.size() == 1 ? sequence_json(sides[0], tokenizer)
                                     : OrderedJson{{"chosen", sequence_json(sides[0], tokenizer)},
                                                   {"rejected", sequence_json(sides[1], tokenizer)}});
    if (data.train_rows && (*data.train_rows)[i].has_answer)
      list.back()["answer"] = (*data.train_rows)[i].answer;
  }
  return document.dump() + "\n";
}

}  // namespace peftrun
