#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "data/formats/row_formats.hpp"
#include "text/span.hpp"

namespace peftrun {

struct Conversation;
struct RenderedChat;

// Which tokens of a conversation are trained, by data.train_on and the messages' own flags. The arguments
// must outlive it.
class ChatLabels {
 public:
  // As in tokenize_chat.
  ChatLabels(const Conversation& conversation, const EncodingRules& rules, TrainOn train_on,
             size_t first_answer);

  const std::vector<bool>& is_trained() const { return is_trained_; }  // By message.
  // The answers that the render has to find, to train or to mask them.
  const std::vector<size_t>& answers() const { return answers_; }

  // Sets the labels of `encoded`, which has none yet. `offsets` are those of its tokens in the render.
  void label(const Row& row, const RenderedChat& rendered, std::span<const Span> offsets,
             EncodedExample& encoded) const;

 private:
  std::vector<Span> trained_spans(const RenderedChat& rendered) const;
  std::vector<Span> masked_spans(const Row& row, const RenderedChat& rendered) const;

  const Conversation& conversation_;
  const EncodingRules& rules_;
  bool trains_all_;
  std::optional<size_t> completion_;  // Under TrainOn::kCompletions, the answer from which on all is trained.
  std::vector<bool> is_trained_;
  std::vector<size_t> answers_;
};

}  // namespace peftrun
