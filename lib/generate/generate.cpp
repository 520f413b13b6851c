#include "generate/generate.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "config/sections/train.hpp"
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
  KeyValueCache cache;
};

using Batch = std::vector<Sequence>;

class Generator {
 public:
  Generator(const GenerationJob& job, const SweepContext& context, World& world)
      : job_(job),
        context_(context),
        world_(world),
        batches_(world.size()),
        results_(job.prompts.size()),
        is_finished_(job.prompts.size()) {}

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
    for (; taken_ < job_.prompts.size() && batch.size() < kBatchPrompts; ++taken_) {
      const Prompt& prompt = job_.prompts[taken_];
      int64_t most_ids = std::ssize(prompt.ids) + job_.max_tokens;
      if (spec.ropes.empty()) most_ids = std::min(most_ids, spec.max_positions + 1);
      bytes += KeyValueCache::bytes(spec, most_ids, context_.compute.dtype);
      if (!batch.empty() && bytes > kBatchCacheBytes) break;
      // An answer is a text of its own, so a space that its first token carries is not part of it.
      const auto before = std::span(prompt.ids).first(prompt.is_chat ? 0 : prompt.ids.size());
      batch.push_back({taken_, prompt.ids, most_ids, StreamedText(job_.tokenizer, before), {}});
    }
    return batch;
  }

  // Each sequence's next id, with spaces between.
  std::string choose_tokens(Batch& batch) const {
    std::vector<CachedSequence> sequences;
    for (Sequence& sequence : batch) sequences.push_back({sequence.ids, &sequence.cache});
    const Tensor logits = next_logits(context_, sequences);
    const uint64_t seed = derive_key(job_.job.config.train->seed, "generate");
    const auto vocabulary = static_cast<size_t>(logits.size(1));
    std::string chosen;
    for (size_t i = 0; i < batch.size(); ++i) {
      const std::span row(logits.data_ptr<float>() + i * vocabulary, vocabulary);
      if (!std::ranges::all_of(row, [](float logit) { return std::isfinite(logit); })) {
        throw RunError("{}: the logits are not finite, so the model overflowed {}; try a wider model.dtype",
                       job_.prompts[batch[i].prompt].place, dtype_name(context_.compute.dtype));
      }
      const double draw = uniform_draw(derive_key(derive_key(seed, batch[i].prompt), batch[i].ids.size()));
      chosen += fmt::format("{} ", job_.generation.sampling.choose(row, batch[i].ids, draw));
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
      result.stopped = job_.generation.stop_tokens.contains(id);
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

  const GenerationJob& job_;
  const SweepContext& context_;
  World& world_;
  std::vector<Batch> batches_;  // By rank.
  std::vector<Continuation> results_;
  std::vector<bool> is_finished_;
  size_t taken_ = 0;          // Prompts that have gone into a batch.
  size_t written_ = 0;        // Continuations that the sink has had whole,
  size_t written_bytes_ = 0;  // and what it has had of the next.
};

}  // namespace

std::vector<Continuation> generate(const GenerationJob& job, const SweepContext& context,
                                   const TextSink& sink, World& world) {
  return world.lockstep("generate", [&] { return Generator(job, context, world).run(sink); });
}

}  // namespace peftrun
