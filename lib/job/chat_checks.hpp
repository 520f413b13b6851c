#pragma once

#include <optional>
#include <string>

#include "data/dataset.hpp"
#include "engine/model_setup.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// As "2025-01-31".
std::string todays_date();

// Warns if the model is to learn a token that ends its answers, but that token's rows were never trained and
// the adapter leaves them so. Base models often come with such rows for their chat markers.
void warn_of_untrained_end(const ModelSetup& model, const Dataset& train, const Tokenizer& tokenizer,
                           const std::optional<ChatTemplate>& chat);

}  // namespace peftrun
