#include "config/sections/data.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {
namespace {

Type<int64_t> length_or_none() {
  const Type<int64_t> type = integer(2);
  return {
      "none, or " + type.allowed, any_of({R"({"const": "none"})", type.schema}),
      [read = type.read](const Value& value) { return value.text() == "none" ? kNoMaxLength : read(value); },
      [](int64_t length) { return length == kNoMaxLength ? OrderedJson("none") : OrderedJson(length); }};
}

}  // namespace

std::vector<Setting> data_settings() {
  using S = DataConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::data, member, type); };
  return {
      {"data.train", kRequired, in(&S::train, data_sources()), "The training data."},
      {"data.eval", "", in(&S::eval, eval_data()),
       "The validation data. A share or a count is held out from `data.train`."},
      {"data.format", "auto", in(&S::format, row_format()), "`auto` decides from each file's first row."},
      {"data.columns", "{}", in(&S::columns, columns()), "For a file whose fields have other names."},
      {"data.ignore", "[]", in(&S::ignore, list_of("a list of field names, or '*'", text("a field's name"))),
       "Fields of the rows to leave unread. `'*'` stands for all that the row format does not name."},
      {"data.train_on", "responses",
       in(&S::train_on, choice<TrainOn>({{"responses", TrainOn::kResponses},
                                         {"last_response", TrainOn::kLastResponse},
                                         {"all", TrainOn::kAll},
                                         {"completions", TrainOn::kCompletions},
                                         {"messages", TrainOn::kMessages}})),
       "The loss mask: every assistant response, the last one, or all tokens. `completions` is all but a "
       "`prompt` "
       "field. `messages` is all but the template's headers."},
      {"data.reasoning", "keep",
       in(&S::reasoning, choice<Reasoning>({{"keep", Reasoning::kKeep}, {"drop", Reasoning::kDrop}})),
       "`drop` trains answers without their reasoning."},
      {"data.empty_system", "false", in(&S::empty_system, boolean()),
       "Gives an empty system message to a conversation that has none, if the template has that role."},
      {"data.max_length", "auto", in(&S::max_length, or_auto(length_or_none())),
       "The maximum sequence length in tokens; `auto` is 2048, or the model's limit if that is less. `none` "
       "keeps every example "
       "whole."},
      {"data.too_long", "auto",
       in(&S::too_long, choice<TooLong>({{"auto", TooLong::kAuto},
                                         {"split", TooLong::kSplit},
                                         {"truncate", TooLong::kTruncate},
                                         {"drop", TooLong::kDrop}})),
       "For an example over `max_length`. `auto` splits it in the `text` and `tokens` formats, and drops it "
       "in the others."},
      {"data.drop_duplicates", "false", in(&S::drop_duplicates, boolean()),
       "Deduplication: keeps the first of [equal rows](data.md#duplicates), and trains on none that is in "
       "`data.eval`."},
      {"data.shuffle", "true", in(&S::shuffle, boolean()),
       "Shuffles the examples each epoch; otherwise they keep the files' order."},
  };
}

}  // namespace peftrun::config
