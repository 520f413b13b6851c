// Which chat template a job takes, and what the template is given.
#include <catch2/generators/catch_generators.hpp>

#include "chat_fixture.hpp"

namespace peftrun {
namespace {

TEST_CASE_METHOD(Chat, "the template's file wins, and the one that is used goes out") {
  const std::string row = chat({"q", "r"});
  const auto in_settings = [&] {
    return Json::parse(saved_files.at("tokenizer_config.json")).value("chat_template", Json());
  };
  load(json(row));
  CHECK(saved_files.at("tokenizer_config.json") == tokenizer_config);
  CHECK(saved_files.at("chat_template.jinja") == kShort);

  const std::string other = std::string("F") + kShort;
  file("chat_template.jinja", "\xef\xbb\xbf" + other);
  CHECK(shown(row).starts_with("F<s>"));
  CHECK((saved_files.at("chat_template.jinja") == other && in_settings() == other));

  CHECK(shown(row, {"tokenizer.chat_template=" + file("mine.jinja", "M" + other)}).starts_with("MF<s>"));
  CHECK((saved_files.at("chat_template.jinja") == "M" + other && in_settings() == "M" + other));

  load(json("{'text': 'a'}"), {"tokenizer.chat_template=none"});
  CHECK((!saved_files.contains("chat_template.jinja") && in_settings().is_null()));
  CHECK_THAT(error(json(row), {"tokenizer.chat_template=lama3"}), ContainsSubstring("did you mean llama3?"));
}

TEST_CASE_METHOD(Chat, "rows with tools take the template named tool_use") {
  const std::string for_tools = std::string("{{ tools }}") + kShort;
  const bool in_files = GENERATE(false, true);
  const Json list{{{"name", "default"}, {"template", kShort}},
                  {{"name", "tool_use"}, {"template", for_tools}}};
  set_template(in_files ? Json() : list);
  if (in_files) {
    fs::create_directory(folder.path() / "additional_chat_templates");
    file("additional_chat_templates/tool_use.jinja", for_tools);
    file("chat_template.jinja", kShort);
  }
  CHECK(shown(chat({"q", "r"})).starts_with("<s>"));
  CHECK(shown("{'tools': [{'a': 1}], 'messages': " + turns({"q", "r"}) + "}").starts_with("[{'a': 1}]<s>"));
  CHECK(Json::parse(saved_files.at("tokenizer_config.json")).at("chat_template") == list);
  CHECK(!saved_files.contains("chat_template.jinja"));
  CHECK(shown(chat({"q", "r"}), {"tokenizer.chat_template=tool_use"}).starts_with("None<s>"));
}

TEST_CASE_METHOD(Chat, "a broken template of the tokenizer's stops only the rows that need it") {
  set_template("\n{% extends 'a' %}");
  CHECK(load(json("{'text': 'a'}")).train.size() == 1);
  CHECK_THAT(error(json(chat({"q", "r"}))),
             ContainsSubstring("tokenizer_config.json: chat_template:2: 'extends'"));
  CHECK_THAT(error(json("{'text': 'a'}"), {with_template("{{ a b }}")}),
             ContainsSubstring("tokenizer.chat_template:1: "));
}

TEST_CASE_METHOD(Chat, "a template's arguments and date reach it, and the cache's key") {
  cache = folder.path() / "cache";
  set_template(std::string("{{ [a, b, c] if a is defined }}{{ strftime_now('%a %d %b %Y') }}") + kShort);
  const std::string row = chat({"q", "r"});
  CHECK(shown(row).starts_with("Fri 07 Mar 2025<s>"));
  CHECK(shown(row, {"tokenizer.template_date=2024-02-29"}).starts_with("Thu 29 Feb 2024<s>"));
  const std::string arguments =
      "tokenizer.template_args={a: false, b: ['1', 1, 1.0, x, ''], c: {z: , y: 'no'}, typo: 1}";
  CHECK(shown(row, {arguments}).starts_with("[False, ['1', 1, 1.0, 'x', ''], {'z': None, 'y': 'no'}]Fri"));
  CHECK_THAT(log(), ContainsSubstring("'typo' has no effect"));
  CHECK(shown("{'chat_template_kwargs': {'b': 2}, 'messages': " + turns({"q", "r"}) + "}", {arguments})
            .starts_with("[False, 2, "));
  CHECK(shown(row, {with_template(kShort)}).starts_with("<s>"));
}

}  // namespace
}  // namespace peftrun
