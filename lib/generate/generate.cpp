#include "generate/generate.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/random.hpp"
#include "core/units.hpp"
#include "generate/next_logits.hpp"
#include "generate/streamed_text.hpp"

namespace peftrun {
namespace {

// A pass gathers and dequantizes the whole model, which a batch's prompts share.
constexpr size_t kBatchPrompts = 32;
constexpr int64_t kBatchCacheBytes = 2 * kGiB;

// A prompt that is being continued. Every rank follows its tokens, and the batch's rank alone fills the
// cache.
struct Sequence {
  size_t prompt;
  std::vector<int32_t> ids;
  int64_t most_ids;
  StreamedText text;
  SequenceCache cache;
};

using Batch = std::vector<Sequence>;

class Generator {
 public:
  Generator(const GenerationTask& task, ShardedModel& model, World& world)
      : task_(task),
        model_(model.policy()),
        context_(model.pass_context()),
        world_(world),
        batches_(world.size()),
        results_(task.prompts.size()),
        is_finished_(task.prompts.size()) {}

  std::vector<Continuation> run(const TextSink& sink) && {
    while (written_ < results_.size()) {
      for (Batch& batch : batches_) {
        if (batch.empty()) batch = next_batch();
      }
      const std::vector<std::string> chosen = world_.exchange(choose_tokens(batches_[world_.rank()]));
      for (int rank = 0; rank < world_.size(); ++rank) extend(batches_[rank], chosen[rank]);
      write(sink);
    }
    return std::move(results_);
  }

 private:
  // Empty once all prompts are taken.
  Batch next_batch() {
    const ModelSpec& spec = context_.model.spec;
    Batch batch;
    int64_t bytes = 0;
    for (; taken_ < task_.prompts.size() && batch.size() < kBatchPrompts; ++taken_) {
      const Prompt& prompt = task_.prompts[taken_];
      int64_t most_ids = std::ssize(prompt.ids) + task_.max_tokens;
      if (spec.ropes.empty()) most_ids = std::min(most_ids, spec.max_positions + 1);
      for (const auto& block : spec.blocks)
        bytes += block->mixer().cache_elements(most_ids) *
                 static_cast<int64_t>(c10::elementSize(context_.compute.dtype));
      if (!batch.empty() && bytes > kBatchCacheBytes) break;
      // An answer is a text of its own, so a space that its first token carries is not part of it.
      const auto before = std::span(prompt.ids).first(prompt.is_chat ? 0 : prompt.ids.size());
      StreamedText text(task_.tokenizer, before, prompt.is_chat ? task_.answer_markers : std::set<int32_t>());
      batch.push_back({taken_, prompt.ids, most_ids, std::move(text), {}});
    }
    return batch;
  }

  // Each sequence's next id, with spaces between.
  std::string choose_tokens(Batch& batch) const {
    std::vector<CachedSequence> sequences;
    for (Sequence& sequence : batch) sequences.push_back({sequence.ids, &sequence.cache});
    const Tensor logits = next_logits(context_, model_, sequences);
    const uint64_t seed = derive_key(task_.seed, "generate");
    const auto vocabulary = static_cast<size_t>(logits.size(1));
    std::string chosen;
    for (size_t i = 0; i < batch.size(); ++i) {
      const std::span row(logits.data_ptr<float>() + i * vocabulary, vocabulary);
      if (!std::ranges::all_of(row, [](float logit) { return std::isfinite(logit); })) {
        throw RunError("{}: the logits are not finite, so the model overflowed {}; try a wider model.dtype",
                       task_.prompts[batch[i].prompt].place, dtype_name(context_.compute.dtype));
      }
      const double draw = uniform_draw(derive_key(derive_key(seed, batch[i].prompt), batch[i].ids.size()));
      chosen += fmt::format("{} ", task_.config.sampling.choose(row, batch[i].ids, draw));
    }
    return chosen;
  }

  void extend(Batch& batch, const std::string& chosen) {
    std::istringstream ids(chosen);
    for (Sequence& sequence : batch) {
      int32_t id = 0;
      ids >> id;
      sequence.ids.push_back(id);
      Continuation& result = results_[sequence.prompt];
      result.ids.push_back(id);
      result.stopped = task_.config.stop_tokens.contains(id);
      if (!result.stopped) result.text += sequence.text.add(id);
      if (!result.stopped && std::ssize(sequence.ids) < sequence.most_ids) continue;
      result.text += sequence.text.rest();
      is_finished_[sequence.prompt] = true;
    }
    std::erase_if(batch, [&](const Sequence& sequence) { return is_finished_[sequence.prompt]; });
  }

  void write(const TextSink& sink) {
    for (; written_ < results_.size(); ++written_, written_bytes_ = 0) {
      const std::string_view text = results_[written_].text;
      sink(text.substr(std::exchange(written_bytes_, text.size())), is_finished_[written_]);
      if (!is_finished_[written_]) return;
    }
  }

  const GenerationTask& task_;
  PeftModel& model_;
  PassContext context_;
  World& world_;
  std::vector<Batch> batches_;  // By rank.
  std::vector<Continuation> results_;
  std::vector<bool> is_finished_;
  size_t taken_ = 0;          // Prompts that have gone into a batch.
  size_t written_ = 0;        // Continuations that the sink has had whole,
  size_t written_bytes_ = 0;  // and what it has had of the next.
};

}  // namespace

std::vector<Continuation> generate(const GenerationTask& task, ShardedModel& model, const TextSink& sink,
                                   World& world) {
  return world.lockstep("generate", [&] { return Generator(task, model, world).run(sink); });
}

}  // namespace peftrun
