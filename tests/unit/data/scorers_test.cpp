#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "scorer/scorer.hpp"

namespace peftrun {
namespace {

using ScorerKind = ScorerConfig::Kind;

double scored(const ScorerConfig& config, const std::string& completion, const std::string& right) {
  const std::unique_ptr<Scorer> scorer = Scorer::make(config);
  const Question question{.prompt = {"rows.jsonl:1"}, .answer = right, .row = "{}"};
  scorer->check(question);
  return scorer->score(question, {completion});
}

TEST_CASE("the built-in scorers") {
  struct Verdict {
    ScorerKind kind;
    const char* completion;
    const char* right;
    double score;
  };
  using enum ScorerConfig::Kind;
  for (const auto& [kind, completion, right, score] : std::initializer_list<Verdict>{
           {kExactMatch, " Paris\n", "Paris", 1},
           {kExactMatch, "<think>Lyon?</think>\n\nParis", "Paris", 1},
           {kExactMatch, "paris", "Paris", 0},
           {kExactMatch, "Paris.", "Paris", 0},
           {kContains, "It is Paris.", " Paris", 1},
           {kContains, "<think>Paris?</think>Lyon", "Paris", 0},
           {kNumber, "3 + 4 = 7.", "so #### 7", 1},
           {kNumber, "7, not 8", "7", 0},
           {kNumber, "$1,200.50", "1.2005e3", 1},
           {kNumber, "1,2,30", "30", 1},
           {kNumber, "12,3456", "3456", 1},
           {kNumber, "10-5", "5", 1},
           {kNumber, "x = -5", "5", 0},
           {kNumber, "-$5", "\u22125.0", 1},
           {kNumber, "about .5", "0.50", 1},
           {kNumber, "done.5", "5", 1},
           {kNumber, "-0.0", "0", 1},
           {kNumber, "100", "10", 0},
           {kNumber, "12345678901234567891", "12345678901234567890", 0},
           {kNumber, "none", "0", 0},
           {kJson, R"( {"b": [1.0], "a": null})", R"({"a":null,"b":[1]})", 1},
           {kJson, "[2, 1]", "[1, 2]", 0},
           {kJson, "[1, 2] and so on", "[1, 2]", 0},
       }) {
    CAPTURE(completion, right);
    CHECK(scored({.kind = kind}, completion, right) == score);
  }
}

TEST_CASE("a regex is searched for in the whole answer") {
  const ScorerConfig config{.kind = ScorerKind::kRegex, .regex = R"(</think>\w+$)"};
  CHECK(scored(config, "<think>a</think>été", "") == 1);
  CHECK(scored(config, "<think>a</think>b c", "") == 0);
  CHECK_THROWS_WITH(scored({.kind = ScorerKind::kRegex, .regex = "(a"}, "", ""),
                    Catch::Matchers::ContainsSubstring("not a valid regex"));
}

TEST_CASE("a right answer that nothing could match is refused") {
  for (const ScorerKind kind : {ScorerKind::kNumber, ScorerKind::kJson, ScorerKind::kContains})
    CHECK_THROWS_WITH(scored({.kind = kind}, "1", " "),
                      Catch::Matchers::StartsWith("rows.jsonl:1: the scorer"));
}

}  // namespace
}  // namespace peftrun
