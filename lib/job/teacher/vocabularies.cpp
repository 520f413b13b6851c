#include "job/teacher/vocabularies.hpp"

#include <algorithm>
#include <array>

#include "core/console/log.hpp"
#include "core/error.hpp"

namespace peftrun {
namespace {

// Decoders differ in what they make of a text's first space, so each token is read behind another.
class TokenTexts {
 public:
  TokenTexts(const Tokenizer& tokenizer, int32_t first)
      : tokenizer_(tokenizer), first_(first), skipped_(tokenizer.decode(std::array{first}, false).size()) {}

  std::string operator[](int32_t id) const {
    const std::string text = tokenizer_.decode(std::array{first_, id}, false);
    return text.substr(std::min(skipped_, text.size()));
  }

 private:
  const Tokenizer& tokenizer_;
  int32_t first_;
  size_t skipped_;
};

std::string quoted_token(const std::string& text) {
  return text.empty() ? "no token" : fmt::format("{:?}", text);
}

void compare_tokens(const Tokenizer& student, const Tokenizer& teacher, const std::string& place) {
  if (student.fingerprint() == teacher.fingerprint()) return;
  const std::vector<int32_t> letter = student.encode("a", /*add_special_tokens=*/false).ids;
  const TokenTexts students(student, letter.empty() ? 0 : letter.back());
  const TokenTexts teachers(teacher, letter.empty() ? 0 : letter.back());
  std::vector<int32_t> differing;
  for (int32_t id = 0; id < std::max(student.size(), teacher.size()); ++id) {
    if (students[id] != teachers[id]) differing.push_back(id);
  }
  if (differing.empty()) return;
  const int32_t first = differing.front();
  const char* remedy =
      first >= teacher.size() ? "the student has added tokens; remove them from the tokenizer's settings, or "
                                "give a teacher that has them"
      : first >= student.size()
          ? "the teacher has added tokens; list them in tokenizer.add_tokens, in their order"
          : "give a teacher with the student's tokenizer, or train by SFT on text that this one wrote";
  throw InputError(
      "{}: the teacher's vocabulary differs from the student's at {} id{}, first at {}, which is {} to the "
      "student and {} to the teacher; {}",
      place, differing.size(), differing.size() == 1 ? "" : "s", first, quoted_token(students[first]),
      quoted_token(teachers[first]), remedy);
}

void warn_of_other_end(const Tokenizer& student, const Tokenizer& teacher, const std::string& place) {
  if (!student.eos_id() || !teacher.eos_id() || student.eos_id() == teacher.eos_id()) return;
  const auto end_of = [](const Tokenizer& tokenizer) {
    return tokenizer.decode(std::array{*tokenizer.eos_id()}, false);
  };
  log::warn(
      "{}: the teacher's EOS is {}, and the student's {}. The teacher reads the student's tokens, and will "
      "teach "
      "its own ending; to use its tokenizer and chat template for both, set tokenizer.path",
      place, end_of(teacher), end_of(student));
}

}  // namespace

void require_same_vocabulary(const ModelVocabulary& student, const ModelVocabulary& teacher,
                             const std::string& place) {
  const bool has_both = student.tokenizer != nullptr && teacher.tokenizer != nullptr;
  const char* lacking = student.tokenizer == nullptr ? "student" : "teacher";
  if (has_both) {
    compare_tokens(*student.tokenizer, *teacher.tokenizer, place);
    warn_of_other_end(*student.tokenizer, *teacher.tokenizer, place);
  }
  if (student.rows == teacher.rows) {
    if (!has_both)
      log::warn("{}: the {} has no tokenizer.json, so only the vocabularies' sizes were compared", place,
                lacking);
    return;
  }
  const std::string sizes =
      fmt::format("the teacher's lm_head has {} rows, and the student's {}", teacher.rows, student.rows);
  const int64_t common = std::min(student.rows, teacher.rows);
  if (!has_both) {
    throw InputError(
        "{}: {}, and the {} has no tokenizer.json to show that the rest is padding; add it to its folder",
        place, sizes, lacking);
  }
  if (common < student.tokenizer->size()) {
    throw InputError(
        "{}: {}, but the tokenizer has {} tokens; give a teacher and a student that both have them all",
        place, sizes, student.tokenizer->size());
  }
  log::info("{}; the further ones are padding, so both distributions are over the first {}", sizes, common);
}

}  // namespace peftrun
