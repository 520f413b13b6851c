#include "config/dialects/llamafactory/row_layouts.hpp"

#include <fmt/format.h>

#include "config/dialects/compose_text.hpp"

namespace peftrun::config {
namespace {

// An entry's `columns` or its `tags`. Once the map is there, no name in it has a default.
class NameMap {
 public:
  NameMap(Keys& entry, const char* key, const Value& whole) : key_(key), whole_(whole) {
    if (const Entry given = entry.take(key)) keys_ = entry.inside(*given);
  }

  // Empty if the rows have no such thing.
  std::string find(const char* name, const char* usual = "") {
    return keys_ ? keys_->text_or(name, "") : usual;
  }

  std::string require(const char* name, const char* usual = "") {
    std::string found = find(name, usual);
    if (found.empty()) whole_.fail(fmt::format("its {} lack '{}'; add it", key_, name));
    return found;
  }

  Entry peek(std::string_view names) const { return keys_ ? keys_->peek(names) : std::nullopt; }

  void finish() {
    if (keys_) keys_->pass_over("*");
  }

 private:
  const char* key_;
  const Value& whole_;
  std::optional<Keys> keys_;
};

// A list as JSON, which in a table it already is.
std::string optional_field(const std::string& name) {
  return if_else(row_field(name),
                 printed(fmt::format("{0} if {0} is string else {0} | tojson", row_field(name))));
}

// The prompt, and the query on a line of its own.
std::string alpaca_question(const std::string& prompt, const std::string& query) {
  std::string first = if_else(quoted_text(prompt) + " not in null_fields", printed(row_field(prompt)));
  if (query.empty()) return first;
  return first + if_else(row_field(query),
                         if_else(row_field(prompt), printed(quoted_text("\n"))) + printed(row_field(query)));
}

OrderedJson text_layout(NameMap& columns) {
  const std::string prompt = columns.require("prompt", "instruction");
  const std::string query = columns.find("query", "input");
  if (query.empty()) return {{"format", "text"}, {"columns", {{"text", prompt}}}};
  return {{"format", "text"}, {"compose", {{"text", alpaca_question(prompt, query)}}}};
}

OrderedJson alpaca_fields(NameMap& columns, bool is_ranking) {
  const std::string prompt = columns.require("prompt", "instruction");
  OrderedJson fields{{"instruction", alpaca_question(prompt, columns.find("query", "input"))}};
  if (const std::string history = columns.find("history"); !history.empty())
    fields["history"] = optional_field(history);
  if (is_ranking) {
    for (const char* const side : {"chosen", "rejected"})
      fields[side] = printed(row_field(columns.require(side)));
  } else {
    fields["output"] = printed(row_field(columns.require("response", "output")));
  }
  return fields;
}

// An expression for the message `turn` in our spelling. LlamaFactory reads nothing else of a message.
std::string sharegpt_message(NameMap& tags) {
  const std::string role = fmt::format("turn[{}]", quoted_text(tags.require("role_tag", "from")));
  const std::string content = fmt::format("turn[{}]", quoted_text(tags.require("content_tag", "value")));
  Json roles;
  roles[tags.require("user_tag", "human")] = "user";
  roles[tags.require("assistant_tag", "gpt")] = "assistant";
  roles[tags.find("observation_tag", "observation")] = "tool";
  roles[tags.find("function_tag", "function_call")] = "function_call";
  roles[tags.find("system_tag", "system")] = "system";
  roles.erase("");
  return fmt::format("dict(role={0}.get({1}, {1}), content={2})", roles.dump(), role, content);
}

OrderedJson sharegpt_fields(NameMap& columns, NameMap& tags, bool is_ranking) {
  const std::string message = printed(sharegpt_message(tags) + " | tojson");
  // Printing the field names it if it is absent.
  const auto as_list = [&](const std::string& name, std::string_view turns) {
    return fmt::format("{{% set given = {} %}}{}", row_field(name),
                       if_else("given is string or not given", printed(row_field(name)),
                               fmt::format("[{{% for turn in {} %}}{}{}{{% endfor %}}]", turns, message,
                                           printed("'' if loop.last else ','"))));
  };
  OrderedJson fields{{"messages", as_list(columns.require("messages", "conversations"), "given")}};
  for (const char* const side : {"chosen", "rejected"}) {
    if (is_ranking) fields[side] = as_list(columns.require(side), "[given]");
  }
  return fields;
}

OrderedJson chat_layout(NameMap& columns, NameMap& tags, bool is_alpaca, bool is_ranking) {
  OrderedJson fields =
      is_alpaca ? alpaca_fields(columns, is_ranking) : sharegpt_fields(columns, tags, is_ranking);
  for (const char* const name : {"system", "tools"}) {
    if (const std::string column = columns.find(name); !column.empty()) fields[name] = optional_field(column);
  }
  return {{"format", is_alpaca && !is_ranking ? "alpaca" : "chat"}, {"compose", fields}};
}

}  // namespace

OrderedJson factory_row_layout(Keys& entry, const Value& whole, Stage stage) {
  NameMap columns(entry, "columns", whole);
  NameMap tags(entry, "tags", whole);
  if (const Entry media = columns.peek("images videos audios"))
    refuse(*media, "peftrun trains on text alone, so leave this data set out");
  if (const Entry label = columns.peek("kto_tag"); label && stage != Stage::kKto)
    refuse(*label, "set `stage: kto`, or leave this data set out");

  const bool is_ranking = entry.flag("ranking");
  if (is_ranking != (stage == Stage::kDpo)) {
    whole.fail(is_ranking ? "it holds ranked pairs; set `stage: dpo`, or leave it out"
                          : R"(DPO needs pairs; if it holds them, add "ranking": true)");
  }
  const Entry formatting = entry.take("formatting");
  const bool is_alpaca = !formatting || formatting->text() == "alpaca";
  if (!is_alpaca && (formatting->text() != "sharegpt" || stage == Stage::kPretraining)) {
    refuse(*formatting,
           fmt::format("give {}, or have peftrun read the rows itself with `dataset= data.train=FILE`",
                       stage == Stage::kPretraining ? "alpaca" : "alpaca or sharegpt"));
  }
  OrderedJson layout =
      stage == Stage::kPretraining ? text_layout(columns) : chat_layout(columns, tags, is_alpaca, is_ranking);
  if (stage == Stage::kKto) layout["compose"]["label"] = printed(row_field(columns.require("kto_tag")));
  columns.finish();
  tags.finish();
  return layout;
}

}  // namespace peftrun::config
