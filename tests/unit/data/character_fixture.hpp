// Jobs whose tokens are characters, so that a test can read an example as text.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

#include "load_fixture.hpp"

namespace peftrun {

constexpr const char* kDpo = "train.objective=dpo";

// Rows are written with ' for ".
inline std::string json(std::string row) {
  std::ranges::replace(row, '\'', '"');
  return row;
}

struct CharacterJob : Job {
  // Like Llama's, the tokenizer adds BOS. Like Phi-3's, a marker <|assistant|> takes the white space after
  // it.
  explicit CharacterJob(const Strings& markers = {}) {
    Json tokenizer = Json::parse(kTokenizerJson);
    Json& vocabulary = tokenizer["model"]["vocab"] = {{"<s>", 0}, {"</s>", 1}, {"\n", 2}};
    for (char letter = ' '; letter <= '~'; ++letter) vocabulary[std::string(1, letter)] = letter - ' ' + 3;
    tokenizer["model"]["merges"] = Json::array();
    tokenizer["decoder"] = {{"type", "Fuse"}};
    size_t id = vocabulary.size();
    for (const std::string& marker : markers) {
      tokenizer["added_tokens"].push_back({{"id", id++},
                                           {"content", marker},
                                           {"special", true},
                                           {"normalized", false},
                                           {"rstrip", marker == "<|assistant|>"}});
    }
    tokenizer_json = tokenizer.dump();
    limits.max_positions = 0;
  }

  // Each sequence of an example, with « and » around its trained tokens, and | between a pair's two.
  std::string marked(const Dataset& examples, int64_t index) const {
    const Tokenizer tokenizer = Tokenizer::load(folder.path());
    std::string text;
    for (const Example& sequence : examples[index].sequences()) {
      if (!text.empty()) text += "|";
      bool was_trained = false;
      for (size_t i = 0; i < sequence.labels.size(); ++i) {
        const bool is_trained = sequence.labels[i] != kSkip;
        if (is_trained) REQUIRE(sequence.labels[i] == sequence.input_ids[i]);
        if (is_trained != std::exchange(was_trained, is_trained)) text += is_trained ? "«" : "»";
        text += tokenizer.decode(sequence.input_ids.subspan(i, 1), false);
      }
      if (was_trained) text += "»";
    }
    return text;
  }
};

}  // namespace peftrun
