#pragma once

#include <optional>
#include <string>

#include "text/chat/chat_template.hpp"
#include "train/job.hpp"

namespace peftrun {

// As "2025-01-31".
std::string todays_date();

// The day for a template that prints the date: that of the run in output.dir, so that a run which is
// continued or evaluated on another day has the same rows; else today.
std::string template_date_for(const Config& config);

// Warns if the model is to learn a token that ends its answers, but that token's rows were never trained and
// the adapter leaves them so. Base models often come with such rows for their chat markers.
void warn_of_untrained_end(const Job& job, const Tokenizer& tokenizer,
                           const std::optional<ChatTemplate>& chat);

}  // namespace peftrun
