#include "engine/decoding/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "core/console/meter.hpp"
#include "core/random.hpp"
#include "device/memory.hpp"
#include "engine/decoding/cache_layout.hpp"
#include "engine/decoding/next_logits.hpp"
#include "ops/sampling.hpp"

namespace peftrun {
namespace {

// Where a pass communicates nothing, the ranks compare notes only this often, and so seldom wait.
constexpr int64_t kPassesBetweenCounts = 16;

// This rank's share of a request: the answers [next_, end_).
class Sampler {
 public:
  Sampler(const SampleRequest& request, PeftModel& model, const PassContext& context,
          const Collectives& everyone)
      : request_(request),
        model_(model),
        context_(context),
        layout_(context.model.spec, context.compute),
        answers_(request.groups.size() * request.answers_per_group),
        next_(std::ssize(answers_) * everyone.rank() / everyone.size()),
        end_(std::ssize(answers_) * (everyone.rank() + 1) / everyone.size()) {}

  int64_t unfinished() const { return end_ - next_ + std::ssize(active_); }
  std::vector<SampledAnswer> take_answers() { return std::move(answers_); }

  // One pass, which gives each active answer a token.
  void advance() {
    admit();
    std::vector<CachedSequence> sequences;
    std::vector<int64_t> rows;
    std::vector<uint64_t> keys;
    for (Sequence& sequence : active_) {
      if (!sequence.follows) sequences.push_back({sequence.ids, &sequence.cache});
      rows.push_back(std::ssize(sequences) - 1);
      keys.push_back(derive_key(sequence.key, sequence.ids.size()));
    }
    Tensor logits = next_logits(context_, model_, sequences);
    if (rows.size() > sequences.size()) logits = logits.index_select(0, upload(rows, logits.device()));
    const std::vector<DrawnToken> drawn =
        sample_tokens(logits, context_.model.spec.logit_cap, request_.rule, keys, context_.compute);
    for (size_t i = 0; Sequence& sequence : active_) {
      if (std::exchange(sequence.follows, false))
        sequence.cache = layout_.fork(*sequences[rows[i]].cache, sequence.most_ids);
      extend(sequence, drawn[i++]);
    }
    active_.remove_if([](const Sequence& sequence) { return sequence.has_ended; });
  }

 private:
  struct Sequence {
    int64_t answer;
    uint64_t key;
    std::vector<int32_t> ids;
    int64_t most_ids;
    bool follows;  // Its prompt is about to be computed for an earlier one.
    bool has_ended = false;
    SequenceCache cache;
  };

  // As much of a group as there can be room for waits until there is.
  void admit() {
    const int64_t size = request_.answers_per_group;
    const int64_t capacity = context_.memory.sampled_sequences;
    const ModelSpec& spec = context_.model.spec;
    while (next_ < end_) {
      const int64_t count = std::min({size - next_ % size, end_ - next_, capacity});
      if (std::ssize(active_) + count > capacity) return;
      const auto& [prompt, key] = request_.groups[next_ / size];
      int64_t most_ids = std::ssize(prompt) + request_.max_tokens;
      if (spec.ropes.empty()) most_ids = std::min(most_ids, spec.max_positions);
      for (int64_t i = 0; i < count; ++i, ++next_)
        active_.push_back(
            {next_, derive_key(key, next_ % size), {prompt.begin(), prompt.end()}, most_ids, i > 0});
    }
  }

  void extend(Sequence& sequence, DrawnToken token) {
    SampledAnswer& answer = answers_[sequence.answer];
    sequence.ids.push_back(token.id);
    answer.ids.push_back(token.id);
    answer.entropy += token.entropy;
    answer.stopped = request_.stop_tokens.contains(token.id);
    sequence.has_ended =
        answer.stopped || std::isnan(answer.entropy) || std::ssize(sequence.ids) >= sequence.most_ids;
  }

  const SampleRequest& request_;
  PeftModel& model_;
  const PassContext& context_;
  CacheLayout layout_;
  std::vector<SampledAnswer> answers_;  // Empty where they are another rank's.
  int64_t next_;
  int64_t end_;
  std::list<Sequence> active_;
};

Tensor summed(const std::vector<float>& values, at::Device device, Collectives& everyone) {
  const Tensor tensor = upload(values, device);
  everyone.all_reduce(tensor).wait();
  return tensor.cpu();
}

// Each is one rank's, and zeros on the others. A float holds a token's id exactly.
void exchange(std::vector<SampledAnswer>& answers, at::Device device, Collectives& everyone) {
  std::vector<float> facts;
  for (const SampledAnswer& answer : answers) {
    facts.insert(facts.end(), {static_cast<float>(answer.ids.size()), answer.stopped ? 1.0F : 0.0F,
                               static_cast<float>(answer.entropy)});
  }
  const Tensor all_facts = summed(facts, device, everyone);
  for (const float* fact = all_facts.data_ptr<float>(); SampledAnswer& answer : answers) {
    answer.ids.resize(static_cast<size_t>(*fact++));
    answer.stopped = *fact++ > 0;
    answer.entropy = *fact++;
  }
  for (auto first = answers.begin(), last = first; first != answers.end();) {
    std::vector<float> ids;
    for (; last != answers.end() && std::ssize(ids) < kExchangedFloats; ++last)
      ids.insert(ids.end(), last->ids.begin(), last->ids.end());
    const Tensor all_ids = summed(ids, device, everyone);
    for (const float* id = all_ids.data_ptr<float>(); first != last; ++first) {
      for (int32_t& own : first->ids) own = static_cast<int32_t>(*id++);
    }
  }
}

}  // namespace

std::vector<SampledAnswer> sample_answers(const SampleRequest& request, PeftModel& model,
                                          const PassContext& context, Collectives& everyone,
                                          const std::function<void()>& between_passes) try {
  const at::Device device = context.compute.device;
  // The memory plan counts sampling and a pass apart. A CPU's arena sees to that itself.
  const auto release = [&] {
    if (device.is_cuda()) release_freed_memory(device);
  };
  release();
  context.window.keep_units(context.memory.keeps_base);
  const int64_t passes = context.window.gathers_each_pass() ? 1 : kPassesBetweenCounts;
  Sampler sampler(request, model, context, everyone);
  const auto total = static_cast<double>(std::ssize(request.groups) * request.answers_per_group);
  Meter meter;
  for (double left = total; left > 0;) {
    meter.update([&] { return Reading{"sampling", 1 - left / total}; });
    between_passes();
    // A rank that is done still takes part in the gathers.
    for (int64_t pass = 0; pass < passes && (pass == 0 || sampler.unfinished() > 0); ++pass)
      sampler.advance();
    const auto own = static_cast<float>(sampler.unfinished());
    left = everyone.size() == 1 ? own : summed({own}, device, everyone).item<float>();
  }
  context.window.keep_units(false);
  std::vector<SampledAnswer> answers = sampler.take_answers();
  if (!answers.empty()) exchange(answers, device, everyone);
  release();
  return answers;
} catch (const AgreedFailure&) {
  context.window.keep_units(false);
  throw;
}

}  // namespace peftrun
