#include "text/tokenizer/tokenizer.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/error.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/json.hpp"
#include "tests/refusal.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ids = std::vector<int32_t>;
using Spans = std::vector<Span>;

constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 9, "content": "</s>", "special": true}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "always"},
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [0]}}},
  "decoder": {"type": "Metaspace", "replacement": "_"},
  "model": {
    "type": "BPE",
    "vocab": {"<s>": 0, "_": 1, "a": 2, "b": 3, "_a": 4, "_ab": 5, "\u00e9": 6, "bb": 8},
    "merges": ["_ a", ["_a", "b"], "b b"]}})";

// A folder whose tokenizer.json is the one above under a JSON merge patch.
class Folder : public ScratchFolder {
 public:
  explicit Folder(std::string_view patch = "{}") {
    Json document = parse_json(kTokenizer, "tokenizer");
    document.merge_patch(parse_json(patch, "patch"));
    write("tokenizer.json", document.dump());
  }
  Tokenizer load() const { return Tokenizer::load(path()); }
};

std::string refusal_of_folder(const fs::path& folder) {
  return refusal_of([&] { Tokenizer::load(folder); });
}

std::string split_patch(std::string_view expression) {
  return fmt::format(R"({{"pre_tokenizer": {{"type": "Split", "pattern": {{"Regex": {}}}}}}})",
                     Json(expression).dump());
}

TEST_CASE("offsets keep white space, and what is put before the text has none") {
  const Tokenizer tokenizer = Folder().load();
  const Encoding encoding = tokenizer.encode("b ab</s>b", true);
  CHECK(encoding.ids == Ids{0, 1, 3, 5, 9, 1, 3});
  CHECK(encoding.offsets == Spans{{0, 0}, {0, 0}, {0, 1}, {1, 4}, {4, 8}, {8, 9}, {8, 9}});
  CHECK(tokenizer.encode(" b", false).offsets == Spans{{0, 1}, {1, 2}});
  CHECK(tokenizer.encode("ab", false).offsets == Spans{{0, 2}});
  CHECK(tokenizer.encode("", true).ids == Ids{0});
}

TEST_CASE("offsets cover all the characters that a normalizer joins") {
  CHECK(Folder(R"({"normalizer": {"type": "NFC"}})").load().encode("ae\u0301b", false).offsets ==
        Spans{{0, 1}, {1, 4}, {4, 5}});
  const Folder squeezing(
      R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}})");
  CHECK(squeezing.load().encode("a   ab", false).offsets == Spans{{0, 1}, {1, 6}});
}

TEST_CASE("a character without a token does not shift the offsets after it") {
  const Encoding encoding = Folder().load().encode("a??a", false);
  CHECK(encoding.ids == Ids{4, 2});
  CHECK(encoding.offsets == Spans{{0, 1}, {3, 4}});
}

TEST_CASE("ids may have gaps, which decode to nothing") {
  const Tokenizer tokenizer = Folder().load();
  CHECK(tokenizer.size() == 10);
  CHECK(tokenizer.encode("ab</s>", false).ids == Ids{5, 9});
  CHECK(tokenizer.decode(Ids{4, 7, -1, 99, 5, 9}, false) == "a ab</s>");
  CHECK(tokenizer.decode(Ids{0, 4, 9}, true) == "a");
}

TEST_CASE("BOS and EOS come from the tokenizer's settings, else from the model's") {
  const Folder folder;
  CHECK_FALSE(folder.load().eos_id());
  folder.write("config.json", R"({"bos_token_id": 2, "eos_token_id": [3, 9]})");
  CHECK(folder.load().bos_id() == 2);
  CHECK(folder.load().eos_id() == 3);
  CHECK(Tokenizer::load(Folder().path(), folder.path()).eos_id() == 3);
  folder.write("tokenizer_config.json", R"({"bos_token": null, "added_tokens_decoder": {}})");
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "</s>"}})");
  CHECK_FALSE(folder.load().bos_id());
  CHECK(folder.load().eos_id() == 9);
}

TEST_CASE("text that is not UTF-8 is refused at its first bad byte") {
  const Tokenizer tokenizer = Folder().load();
  for (const std::string bad :
       {"\x80", "\xC0\xAF", "\xE2\x82", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    CHECK_THAT(refusal_of([&] { tokenizer.encode("ab" + bad, true); }),
               ContainsSubstring("not UTF-8 at byte 2"));
  }
}

TEST_CASE("threads share a tokenizer") {
  const Tokenizer tokenizer = Folder(split_patch(R"(\s|b+)")).load();
  std::vector<std::string> texts(4);
  std::vector<Ids> results(texts.size());
  for (size_t i = 0; i < 20000; ++i) texts[i % texts.size()] += i % 7 < 3 ? "abb " : "_ab";
  {
    std::vector<std::jthread> threads;
    threads.reserve(texts.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      threads.emplace_back([&, i] { results[i] = tokenizer.encode(texts[i], true).ids; });
    }
  }
  for (size_t i = 0; i < texts.size(); ++i) CHECK((results[i] == tokenizer.encode(texts[i], true).ids));
}

TEST_CASE("a pattern may backtrack more deeply than the JIT's stack allows") {
  const Tokenizer tokenizer = Folder(split_patch("(a|b)+")).load();
  CHECK(tokenizer.encode(std::string(20000, 'b'), false).ids.size() == 10000);
}

TEST_CASE("what is unsupported or malformed is refused with its place") {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "model: the model 'Unigram' is not supported"},
      {R"({"model": {"type": null, "merges": null}})", "model: a model without merges is not supported"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout: BPE dropout is not supported"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix: the affix '</w>'"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]}})",
       "normalizer.normalizers[1]: the normalizer 'Precompiled' is not supported"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})",
       "pre_tokenizer: the pre-tokenizer 'UnicodeScripts'"},
      {R"({"pre_tokenizer": {"prepend_scheme": "last"}})", "pre_tokenizer.prepend_scheme: the scheme 'last'"},
      {R"({"post_processor": {"type": "Other"}})", "post_processor: the post-processor 'Other'"},
      {R"({"post_processor": {"single": []}})",
       "post_processor.single: a template that holds the text 0 times"},
      {R"({"decoder": {"type": "CTC"}})", "decoder: the decoder 'CTC' is not supported"},
      {R"({"model": null})", "model is missing; add it as an object"},
      {R"({"model": {"vocab": {"c": -1}}})", "model.vocab.c is -1; make it a whole number"},
      {R"({"model": {"vocab": {"c": 4000000000}}})", "model.vocab.c is 4000000000; make it a whole number"},
      {R"({"model": {"merges": ["b b", "a"]}})", "model.merges[1]: it must be"},
      {R"({"model": {"merges": ["b a"]}})", "model.merges[0]: it needs 'ba'"},
      {R"({"model": {"unk_token": "<unk>"}})", "model.unk_token: '<unk>' is not in the vocabulary"},
      {R"({"pre_tokenizer": {"replacement": ""}})",
       R"(pre_tokenizer.replacement is ""; make it one character)"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [10]}}}})",
       "post_processor.special_tokens.<s>.ids[0]: the id 10 is beyond"},
      {split_patch("(a"), "pre_tokenizer.pattern.Regex: the regular expression is invalid"},
      {split_patch("[a&&b]"), "pre_tokenizer.pattern.Regex: '&&' in a regular expression is not supported"},
      {split_patch("(?m:.)"), "pre_tokenizer.pattern.Regex: '(?m' in a regular"},
      {split_patch("a{1,3}+"), "pre_tokenizer.pattern.Regex: '{1,3}+' in a regular"},
      {split_patch(R"(a\K)"), R"(pre_tokenizer.pattern.Regex: '\K' in a regular)"},
  };
  for (const auto& [patch, message] : cases) {
    CHECK_THAT(refusal_of_folder(Folder(patch).path()), ContainsSubstring("tokenizer.json: " + message));
  }
}

TEST_CASE("a value of the wrong kind anywhere gives an InputError or a working tokenizer") {
  const Folder folder;
  const Json document = parse_json(kTokenizer, "tokenizer");
  const Json leaves = document.flatten();
  const Json wrong_values = parse_json(R"([null, true, -1, 0.5, "", "x", [], [[]], {}])", "values");
  int refusals = 0;
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer place(leaf.key()); !place.empty(); place = place.parent_pointer()) {
      for (const Json& value : wrong_values) {
        Json damaged = document;
        damaged[place] = value;
        folder.write("tokenizer.json", damaged.dump());
        try {
          const Tokenizer tokenizer = folder.load();
          tokenizer.decode(tokenizer.encode("<s>ab b", true).ids, false);
        } catch (const InputError& error) {
          CHECK_THAT(error.what(), ContainsSubstring("tokenizer.json: "));
          ++refusals;
        }
      }
    }
  }
  CHECK(refusals > 0);
}

TEST_CASE("a missing or broken file is named, with a remedy") {
  const ScratchFolder folder;
  CHECK_THAT(refusal_of_folder(folder.path()), ContainsSubstring("no tokenizer.json; set tokenizer.path"));
  folder.write("tokenizer.model", "");
  CHECK_THAT(refusal_of_folder(folder.path()), ContainsSubstring("save_pretrained"));
  folder.write("tokenizer.json", kTokenizer.substr(0, 200));
  CHECK_THAT(refusal_of_folder(folder.path()),
             ContainsSubstring("tokenizer.json:") && ContainsSubstring("cut off"));
  folder.write("tokenizer.json", kTokenizer);
  folder.write("tokenizer_config.json", R"({"eos_token": 2})");
  CHECK_THAT(refusal_of_folder(folder.path()),
             ContainsSubstring("tokenizer_config.json: eos_token is 2; make it"));
}

}  // namespace
}  // namespace peftrun
