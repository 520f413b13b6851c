#include "data/formats/tokenized_rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "data/formats/field_names.hpp"
#include "data/formats/row.hpp"

namespace peftrun {
namespace {

// In each, 1 marks a token to train on. A bare `mask` is none of them, since torchtune's marks the opposite.
constexpr std::array kLossMasks{
    "assistant_masks", "assistant_mask", "assistant_tokens_mask", "completion_mask", "loss_mask",
    "loss_masks",      "label_mask",     "labels_mask",           "target_mask",     "response_mask",
    "answer_mask",     "train_mask",     "loss_weights"};

// An empty cell of a table counts as absent.
bool has_list(const Row& row, const char* field) {
  const Json* value = row.find(field);
  return value != nullptr && (!value->is_string() || !value->get_ref<const std::string&>().empty());
}

void check_length(const Row& row, const char* field, size_t entries, size_t tokens, const char* each) {
  if (entries == tokens) return;
  row.fail(fmt::format("field {} has {} entries, but {} has {}; give one {}", row.describe(field), entries,
                       row.describe("input_ids"), tokens, each));
}

std::vector<double> whole_numbers(const Row& row, const char* field) {
  std::vector<double> values = row.numbers(field);
  const auto bad =
      std::ranges::find_if(values, [](double value) { return value < 0 || value != std::trunc(value); });
  if (bad == values.end()) return values;
  row.fail(fmt::format("field {} has {} at index {}; give whole numbers, from 0", row.describe(field), *bad,
                       bad - values.begin()));
}

// Empty if the row lacks the field.
std::vector<double> per_token(const Row& row, const char* field, size_t tokens) {
  if (!has_list(row, field)) return {};
  std::vector<double> values = whole_numbers(row, field);
  check_length(row, field, values.size(), tokens, "for each token");
  return values;
}

// As in TRL, every mask must allow a token, but `completion_mask` has no say where prompts are trained too.
void apply_loss_masks(const Row& row, const EncodingRules& rules, std::vector<int32_t>& labels) {
  for (const char* field : kLossMasks) {
    if (!has_list(row, field)) continue;
    const std::vector<double> mask = row.numbers(field);
    check_length(row, field, mask.size(), labels.size(), "for each token");
    if (std::string_view(field) == "completion_mask" && learns_prompts(rules.train_on)) continue;
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) labels[i] = kIgnoreLabel;
      if (mask[i] == 0 || mask[i] == 1) continue;
      row.fail(fmt::format(
          "field {} has {} at index {}, but tokens cannot be weighted; give 0 or 1, or set data.ignore: [{}]",
          row.describe(field), mask[i], i, row.name_in_file(field)));
    }
  }
}

// `kept` has the place in the row of each token that is no padding. The lengths may count the padding or not.
void mark_starts_by_lengths(const Row& row, const char* field, size_t tokens, const std::vector<size_t>& kept,
                            std::vector<bool>& starts) {
  if (!has_list(row, field)) return;
  const std::vector<double> lengths = whole_numbers(row, field);
  const double total = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  const bool counts_padding = total == static_cast<double>(tokens);
  if (!counts_padding && total != static_cast<double>(kept.size())) {
    row.fail(fmt::format("field {} adds up to {}, but {} has {} tokens; give each packed sequence's length",
                         row.describe(field), total, row.describe("input_ids"), kept.size()));
  }
  size_t end = 0;
  for (const double length : lengths) {
    end += static_cast<size_t>(length);
    const size_t start = counts_padding ? std::ranges::lower_bound(kept, end) - kept.begin() : end;
    if (start < kept.size()) starts[start] = true;
  }
}

void mark_starts_by_positions(const Row& row, size_t tokens, const std::vector<size_t>& kept,
                              std::vector<bool>& starts) {
  const std::vector<double> positions = per_token(row, "position_ids", tokens);
  for (size_t i = 1; i < kept.size() && !positions.empty(); ++i) {
    const double step = positions[kept[i]] - positions[kept[i - 1]];
    if (step <= 0) starts[i] = true;
    if (step <= static_cast<double>(kept[i] - kept[i - 1])) continue;
    row.fail(fmt::format(
        "field {} skips ahead at index {}, but positions can only count up or restart; correct it, or set "
        "data.ignore: [position_ids]",
        row.describe("position_ids"), kept[i]));
  }
}

}  // namespace

EncodedExample encode_tokens(const Row& row, const EncodingRules& rules) {
  const std::vector<int32_t> ids = row.ids("input_ids", rules.vocabulary, std::nullopt);
  const bool has_labels = row.has("labels") || row.columns().contains("labels");
  std::vector<int32_t> labels = has_labels ? row.ids("labels", rules.vocabulary, kIgnoreLabel) : ids;
  check_length(row, "labels", labels.size(), ids.size(), "label for each token, unshifted");
  // Other trainers leave given labels as they are, and their configs come with '*'.
  if (!has_labels || !ignores_others(rules.ignore)) apply_loss_masks(row, rules, labels);

  // 0 marks padding. Packers that number their sequences 1, 2, 3 do so here.
  const std::vector<double> attention = per_token(row, "attention_mask", ids.size());
  std::vector<size_t> kept;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (attention.empty() || attention[i] != 0) kept.push_back(i);
  }
  std::vector<bool> starts(kept.size());
  for (const char* field : {"seq_lengths", "seq_lens"})
    mark_starts_by_lengths(row, field, ids.size(), kept, starts);
  mark_starts_by_positions(row, ids.size(), kept, starts);

  EncodedExample encoded;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (i > 0 && (starts[i] || (!attention.empty() && attention[kept[i]] != attention[kept[i - 1]])))
      encoded.restarts.push_back(static_cast<int64_t>(i));
    encoded.input_ids.push_back(ids[kept[i]]);
    encoded.labels.push_back(labels[kept[i]]);
  }
  return encoded;
}

}  // namespace peftrun
