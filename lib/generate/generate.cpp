#include "generate/generate.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <sstream>

#include "core/random.hpp"
#include "core/units.hpp"
#include "engine/decoding/cache_layout.hpp"
#include "engine/decoding/next_logits.hpp"
#include "generate/request.hpp"
#include "generate/streamed_text.hpp"
#include "kernels/cpu/parallel.hpp"

namespace peftrun {
namespace {

constexpr char kFailed = '!';  // What a rank's message starts with in place of tokens.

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

// With no early exit, so that it is vectorized.
bool are_finite(std::span<const float> logits) {
  int others = 0;
  for (const float logit : logits) others |= std::isfinite(logit) ? 0 : 1;
  return others == 0;
}

class Generator {
 public:
  Generator(const GenerationTask& task, ShardedModel& model, World& world)
      : task_(task),
        model_(model.policy()),
        context_(model.pass_context()),
        layout_(context_.model.spec, context_.compute),
        world_(world),
        batches_(world.size()),
        results_(task.prompts.size()),
        is_finished_(task.prompts.size()) {}

  std::vector<Continuation> run(const TextSink& sink) && try {
    while (written_ < results_.size()) {
      for (Batch& batch : batches_) {
        if (batch.empty()) batch = next_batch();
      }
      context_.window.keep_units(has_room_for_base());
      const std::vector<std::string> chosen = world_.exchange(choose_tokens(batches_[world_.rank()]));
      for (const std::string& message : chosen) {
        if (message.starts_with(kFailed)) throw ModelOverflow(ExitCode::kFailed, message.substr(1));
      }
      for (int rank = 0; rank < world_.size(); ++rank) extend(batches_[rank], chosen[rank]);
      write(sink);
    }
    context_.window.keep_units(false);
    return std::move(results_);
  } catch (const AgreedFailure&) {
    context_.window.keep_units(false);
    throw;
  }

 private:
  // Empty once all prompts are taken.
  Batch next_batch() {
    const ModelSpec& spec = context_.model.spec;
    Batch batch;
    int64_t bytes = 0;
    for (; taken_ < task_.prompts.size() && std::ssize(batch) < kBatchPrompts; ++taken_) {
      const Prompt& prompt = task_.prompts[taken_];
      int64_t most_ids = std::ssize(prompt.ids) + task_.max_tokens;
      if (spec.ropes.empty()) most_ids = std::min(most_ids, spec.max_positions + 1);
      bytes += layout_.bytes(most_ids);
      if (!batch.empty() && bytes > kBatchCacheBytes) break;
      batch.push_back({taken_,
                       prompt.ids,
                       most_ids,
                       StreamedText::of_answer(task_.tokenizer, prompt, task_.answer_markers),
                       {}});
    }
    return batch;
  }

  // Whether the whole base fits beside the next pass on every rank, which all of them work out alike. A
  // prefill's memory is not planned, so none runs beside the base.
  bool has_room_for_base() const {
    constexpr int64_t kBytesPerLogit = 8;  // In the compute type, and in float32.
    const ModelSpec& spec = context_.model.spec;
    for (const Batch& batch : batches_) {
      int64_t bytes = context_.window.whole_bytes();
      for (const Sequence& sequence : batch) {
        if (results_[sequence.prompt].ids.empty() || changes_rope(spec, std::ssize(sequence.ids)))
          return false;
        // As much again for what attention and recurrences copy or widen of the caches.
        bytes += 2 * layout_.bytes(sequence.most_ids) + kBytesPerLogit * spec.vocabulary;
      }
      if (!context_.memory.keeps_base && bytes > context_.memory.spare_bytes) return false;
    }
    return true;
  }

  // Each sequence's next id, with spaces between.
  std::string choose_tokens(Batch& batch) const {
    std::vector<CachedSequence> sequences;
    for (Sequence& sequence : batch) sequences.push_back({sequence.ids, &sequence.cache});
    Tensor logits = next_logits(context_, model_, sequences).to(at::kFloat);
    if (const float cap = context_.model.spec.logit_cap; cap > 0) logits.div_(cap).tanh_().mul_(cap);
    logits = logits.cpu();
    const uint64_t seed = derive_key(task_.seed, "generate");
    const int64_t vocabulary = logits.size(1);
    std::vector<int32_t> ids(batch.size());
    std::vector<std::exception_ptr> errors(batch.size());
    kernels::parallel_for(std::ssize(batch), vocabulary, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        try {
          ids[i] =
              choose_token(batch[i], seed, std::span(logits.data_ptr<float>() + i * vocabulary, vocabulary));
        } catch (...) {
          errors[i] = std::current_exception();
        }
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
    if (const auto none = std::ranges::find(ids, -1); none != ids.end()) {
      return fmt::format(
          "{}{}: the logits are not finite, so the model overflowed {}; try a wider model.dtype", kFailed,
          task_.prompts[batch[none - ids.begin()].prompt].place, dtype_name(context_.compute.dtype));
    }
    return fmt::format("{}", fmt::join(ids, " "));
  }

  // -1 if the logits are not finite.
  int32_t choose_token(const Sequence& sequence, uint64_t seed, std::span<float> logits) const {
    if (!are_finite(logits)) return -1;
    const double draw = uniform_draw(derive_key(derive_key(seed, sequence.prompt), sequence.ids.size()));
    return task_.config.sampling.choose(logits, sequence.ids, draw);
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
  CacheLayout layout_;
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
