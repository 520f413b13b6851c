#include "text/tokenizer/steps/post_processor.hpp"

namespace peftrun::text {
namespace {

int32_t read_id(const JsonFields& field, int32_t vocabulary_size) {
  const int32_t id = token_id(field);
  if (id >= vocabulary_size) {
    throw malformed(field, fmt::format("the id {} is beyond the vocabulary of {}", id, vocabulary_size));
  }
  return id;
}

PostProcessor read_template(const JsonFields& step, int32_t vocabulary_size) {
  constexpr size_t kMaxAddedIds = 1000;
  PostProcessor result;
  int texts = 0;
  for (const JsonFields& piece : step["single"].items()) {
    if (piece["Sequence"].present()) {
      ++texts;
      continue;
    }
    const std::string name = piece["SpecialToken"]["id"].as_text();
    for (const JsonFields& id : step["special_tokens"][name]["ids"].items()) {
      (texts == 0 ? result.before : result.after).push_back(read_id(id, vocabulary_size));
    }
    if (result.before.size() + result.after.size() > kMaxAddedIds)
      throw malformed(step, fmt::format("it adds more than the limit of {} tokens to a text", kMaxAddedIds));
  }
  if (texts != 1) {
    throw unsupported(step["single"], fmt::format("a template that holds the text {} times", texts),
                      "one $A");
  }
  return result;
}

PostProcessor read_step(const JsonFields& step, int32_t vocabulary_size) {
  const std::string type = step["type"].as_text();
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return read_template(step, vocabulary_size);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {.before = {read_id(step["cls"].item(1), vocabulary_size)},
            .after = {read_id(step["sep"].item(1), vocabulary_size)}};
  }
  throw unsupported(step, fmt::format("the post-processor '{}'", type),
                    "TemplateProcessing, ByteLevel, RobertaProcessing or BertProcessing");
}

}  // namespace

PostProcessor PostProcessor::read(const JsonFields& definition, int32_t vocabulary_size) {
  PostProcessor result;
  for (const JsonFields& step : steps_of(definition, "processors")) {
    const PostProcessor outer = read_step(step, vocabulary_size);
    result.before.insert(result.before.begin(), outer.before.begin(), outer.before.end());
    result.after.insert(result.after.end(), outer.after.begin(), outer.after.end());
  }
  return result;
}

}  // namespace peftrun::text
