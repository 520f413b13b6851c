#include "data/formats/long_examples.hpp"

#include <algorithm>
#include <utility>

namespace peftrun {
namespace {

class RecordWriter {
 public:
  RecordWriter(const TokenRecord& origin, std::string_view caution) : next_(origin), caution_(caution) {}

  void keep(Fate fate, const Example& example) {
    next_.caution = std::exchange(caution_, "");
    next_.example = example;
    write(fate);
  }

  void write(Fate fate) {
    next_.fate = fate;
    bytes_ += next_.serialize();
    next_ = {.file = next_.file, .line = next_.line, .item = next_.item, .is_same_row = true};
  }

  void add_caution(std::string_view caution) { caution_ = caution_.empty() ? caution : caution_; }

  std::string finish() {
    if (bytes_.empty()) write(Fate::kNoLabel);
    return std::move(bytes_);
  }

 private:
  TokenRecord next_;
  std::string_view caution_;  // Until a record has it.
  std::string bytes_;
};

// A sequence's first token is never trained, so each piece starts with the last token of the one before. If
// the example has a BOS, so has each piece: many models need it to attend to.
void split(const Example& whole, const LengthLimit& limit, RecordWriter& writer) {
  const auto [ids, labels] = std::pair(whole.input_ids, whole.labels);
  if (whole.trained_tokens() < whole.tokens() - 1)
    writer.add_caution("split so that later trained tokens do not see the start of their prompt");
  const bool has_bos = ids.front() == limit.bos && limit.max_length > 2;
  Fate fate = Fate::kSplit;
  for (int64_t next = 1, end = 0; next < whole.tokens(); next = end) {
    EncodedExample piece;
    if (has_bos && ids[next - 1] != limit.bos) piece.input_ids.push_back(*limit.bos);
    piece.input_ids.push_back(ids[next - 1]);
    piece.labels.assign(piece.input_ids.size(), kIgnoreLabel);
    end = std::min(whole.tokens(), next + limit.max_length - std::ssize(piece.input_ids));
    piece.input_ids.insert(piece.input_ids.end(), ids.begin() + next, ids.begin() + end);
    piece.labels.insert(piece.labels.end(), labels.begin() + next, labels.begin() + end);
    if (piece.example().is_scorable()) writer.keep(std::exchange(fate, Fate::kLaterPiece), piece.example());
  }
}

void keep(Fate fate, const Example& example, const LengthLimit& limit, RecordWriter& writer) {
  if (!limit.unpairs || !example.is_pair()) return writer.keep(fate, example);
  std::vector<Example> sides = example.sequences();
  sides[0].feedback = Feedback::kChosen;
  sides[1].feedback = Feedback::kRejected;
  writer.keep(fate, sides[0]);
  writer.keep(Fate::kKept, sides[1]);  // The row's fate counts once.
}

void fit(EncodedExample encoded, const LengthLimit& limit, RecordWriter& writer) {
  const Example whole = encoded.example();
  if (limit.is_prompt ? whole.tokens() == 0 : !whole.is_scorable()) return writer.write(Fate::kNoLabel);
  if (whole.longest_sequence() <= limit.max_length) return keep(Fate::kKept, whole, limit, writer);
  if (limit.too_long == TooLong::kDrop) return writer.write(Fate::kTooLong);
  if (limit.too_long == TooLong::kSplit) {
    // Where the prompt alone fills a piece, no trained token would see its start. That takes the user's own
    // choice.
    const Example first{whole.input_ids.first(limit.max_length), whole.labels.first(limit.max_length)};
    return limit.is_auto && !first.is_scorable() ? writer.write(Fate::kNoLabelLeft)
                                                 : split(whole, limit, writer);
  }
  encoded.truncate(limit.max_length);
  if (!encoded.example().is_scorable()) return writer.write(Fate::kNoLabelLeft);
  keep(Fate::kTruncated, encoded.example(), limit, writer);
}

}  // namespace

std::string make_records(EncodedExample encoded, const LengthLimit& limit, const TokenRecord& origin) {
  RecordWriter writer(origin, encoded.caution);
  if (encoded.restarts.empty()) {
    fit(std::move(encoded), limit, writer);
    return writer.finish();
  }
  encoded.restarts.push_back(std::ssize(encoded.input_ids));
  int64_t start = 0;
  for (const int64_t end : encoded.restarts) {
    if (end - start > 1) {  // Padding that has position 0 looks like sequences of one token.
      fit({.input_ids = {encoded.input_ids.begin() + start, encoded.input_ids.begin() + end},
           .labels = {encoded.labels.begin() + start, encoded.labels.begin() + end}},
          limit, writer);
    }
    start = end;
  }
  return writer.finish();
}

}  // namespace peftrun
