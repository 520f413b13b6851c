#include "scorer/scorer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "scorer/command_scorer.hpp"
#include "scorer/last_number.hpp"
#include "text/chat/reasoning.hpp"

namespace peftrun {
namespace {

// Without its reasoning, and the white space around it.
std::string final_text(std::string_view answer) {
  constexpr const char* kSpace = " \t\r\n";
  std::string text = text::without_reasoning(answer);
  text.erase(text.find_last_not_of(kSpace) + 1);
  return text.erase(0, text.find_first_not_of(kSpace));
}

// Discarded, and so equal to nothing, unless it is JSON.
Json as_json(const std::string& text) try { return parse_json(text, ""); } catch (const InputError&) {
  return Json::value_t::discarded;
}

// 1 if the answer agrees with the right one, and otherwise 0.
class Comparison final : public Scorer {
 public:
  explicit Comparison(ScorerConfig config) : config_(std::move(config)) {}

  void check(const Question& question) const override {
    const auto refuse = [&](const char* problem) {
      throw InputError(
          "{}: the scorer {} cannot judge this row, whose right answer {}; correct the row, or "
          "choose another scorer",
          question.prompt.place, config_.name, problem);
    };
    if (!question.has_answer) {
      throw InputError(
          "{}: the scorer {} needs the row's right answer; name its field with data.columns: {{answer: "
          "FIELD}}",
          question.prompt.place, config_.name);
    }
    const std::string right = final_text(question.answer);
    if (config_.kind == Kind::kJson) {
      if (as_json(right).is_discarded()) refuse("is not JSON");
      return;
    }
    if (question.has_structured_answer) refuse("is a list or a map");
    if (config_.kind == Kind::kNumber && !last_number(right)) refuse("has no number");
    if (config_.kind == Kind::kContains && right.empty()) refuse("is empty");
  }

  double score(const Question& question, const Completion& completion) override {
    return agrees(final_text(completion.text), final_text(question.answer)) ? 1 : 0;
  }

 private:
  using Kind = ScorerConfig::Kind;

  bool agrees(const std::string& given, const std::string& right) const {
    if (config_.kind == Kind::kContains) return given.find(right) != std::string::npos;
    if (config_.kind == Kind::kNumber) return last_number(given) == last_number(right);
    return config_.kind == Kind::kJson ? as_json(given) == as_json(right) : given == right;
  }

  ScorerConfig config_;
};

// 1 if the pattern occurs anywhere, as for Python's re.search.
class RegexScorer final : public Scorer {
 public:
  explicit RegexScorer(const ScorerConfig& config) : name_(config.name) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(config.regex.data()), config.regex.size(),
                              PCRE2_UTF | PCRE2_UCP, &status, &offset, nullptr));
    if (code_) return;
    throw InputError("the scorer '{}': '{}' is not a valid regex: {} at character {}; correct it", name_,
                     config.regex, explain(status), offset + 1);
  }

  double score(const Question& question, const Completion& completion) override {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(completion.text.data()),
                                   completion.text.size(), 0, 0, match_.get(), nullptr);
    if (status >= 0 || status == PCRE2_ERROR_NOMATCH) return status >= 0 ? 1 : 0;
    throw RunError("the scorer '{}' cannot be run on the answer to {}: {}; simplify its regex", name_,
                   question.prompt.place, explain(status));
  }

 private:
  static std::string explain(int status) {
    std::array<PCRE2_UCHAR, 256> text{};
    pcre2_get_error_message(status, text.data(), text.size());
    return reinterpret_cast<const char*>(text.data());
  }

  std::string name_;
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{pcre2_match_data_create(1, nullptr),
                                                                        pcre2_match_data_free};
};

}  // namespace

std::unique_ptr<Scorer> Scorer::make(const ScorerConfig& config) {
  if (config.kind == ScorerConfig::Kind::kCommand) return std::make_unique<CommandScorer>(config);
  if (config.kind == ScorerConfig::Kind::kRegex) return std::make_unique<RegexScorer>(config);
  return std::make_unique<Comparison>(config);
}

}  // namespace peftrun
