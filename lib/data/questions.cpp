#include "data/questions.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/formats/row.hpp"
#include "data/sources/row_selection.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

// For rows of token ids, whose answer is the last run of labels.
std::optional<LastExchange> exchange_by_labels(const EncodedExample& encoded, const Tokenizer& tokenizer) {
  const auto [begin, end] = last_labelled_run(encoded.labels);
  if (begin <= 1 || !encoded.restarts.empty()) return std::nullopt;
  const std::span<const int32_t> ids = encoded.input_ids;
  const std::span prompt = ids.first(begin);
  return LastExchange{
      .prompt_ids = {prompt.begin(), prompt.end()},
      .question = tokenizer.decode(prompt, /*skip_special_tokens=*/true),
      .answer = tokenizer.decode(ids.subspan(begin, end - begin), /*skip_special_tokens=*/true)};
}

// A table's blank cell is none, nor is a field that data.columns reads as something else.
bool has_own_answer(const Row& row) {
  return row.has(kAnswerField) && *row.find(kAnswerField) != Json("") &&
         (row.columns().contains(kAnswerField) || !row.is_renamed(row.name_in_file(kAnswerField)));
}

Question make_question(const Source& source, size_t file, const RawRow& raw) {
  const Columns as_they_are;
  const Row row(source.files()[file].data.path(), raw, as_they_are);
  const Tokenizer* const tokenizer = source.rules().encoding.tokenizer;
  if (tokenizer == nullptr) row.fail("scoring answers takes a tokenizer.json; set tokenizer.path");
  const EncodedExample encoded = source.encode_with_exchange(file, raw);
  std::optional<LastExchange> exchange = encoded.last_exchange;
  if (source.files()[file].format->format == RowFormat::kTokens)
    exchange = exchange_by_labels(encoded, *tokenizer);
  if (!exchange || exchange->prompt_ids.empty()) {
    row.fail(
        "the row has no prompt that an answer follows, so there is nothing to ask the model; give data.eval "
        "rows with a prompt and a completion, or chats");
  }
  const bool is_chat = !exchange->messages.empty();
  Question question{.prompt = {row.place(), std::move(exchange->prompt_ids), is_chat},
                    .text = exchange->question,
                    .answer = exchange->answer.value_or("")};
  OrderedJson fields = OrderedJson::object();
  for (const auto& [name, value] : row.fields())
    fields[name] = row.has(name) ? row.json(name) : OrderedJson();
  if (fields["prompt"].is_null())
    fields["prompt"] = is_chat ? OrderedJson::parse(exchange->messages) : OrderedJson(question.text);
  const Row mapped(source.files()[file].data.path(), raw, source.files()[file].columns);
  const bool has_answer = has_own_answer(mapped);
  question.has_answer = has_answer || exchange->answer;
  OrderedJson answer;
  if (question.has_answer) answer = has_answer ? mapped.json(kAnswerField) : OrderedJson(question.answer);
  if (has_answer)
    question.answer = answer.is_number() || answer.is_string() ? mapped.text(kAnswerField) : answer.dump();
  question.has_structured_answer = answer.is_structured();
  fields[kAnswerField] = answer;
  question.row = fields.dump();
  return question;
}

}  // namespace

std::vector<Question> read_questions(std::span<const Source> sources, std::vector<int64_t> rows,
                                     std::optional<int64_t> most) {
  if (const int64_t count = std::ssize(rows); most && *most < count) {
    for (int64_t i = 0; i < *most; ++i) rows[i] = rows[i * count / *most];
    rows.resize(*most);
  }
  std::vector<Question> questions;
  int64_t number = 0;
  for (const Source& source : sources) {
    for (RowSelection selection(source); questions.size() < rows.size(); ++number) {
      const bool is_wanted = number == rows[questions.size()];
      const std::optional<RawRow> raw = selection.next(is_wanted);
      if (!raw) break;
      if (is_wanted) questions.push_back(make_question(source, selection.file(), *raw));
    }
    source.check_unchanged();
  }
  return questions;
}

}  // namespace peftrun
