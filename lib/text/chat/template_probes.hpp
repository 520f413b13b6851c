#pragma once

#include <ctime>

#include "text/chat/answer_spans.hpp"
#include "text/chat/chat_template.hpp"

namespace peftrun::text {

// What a template does with a few sample conversations. It may refuse a sample and still take the rows; the
// defaults then stand.
struct TemplateProbes {
  TurnShape shape;
  TemplateNeeds needs;
  SampleAnswers answers;
  bool parses_arguments = true;  // As in ChatRenderer.

  static TemplateProbes run(const jinja::Template& source, const jinja::Entries& variables,
                            const std::tm& now);
};

}  // namespace peftrun::text
