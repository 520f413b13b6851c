#include "model/mixers/key_value_cache.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>

namespace peftrun {
namespace {

constexpr int64_t kSpareTokens = 64;  // The cache moves to a new buffer once in so many tokens.

int64_t seen(int64_t tokens, int64_t window) { return window > 0 ? std::min(tokens, window) : tokens; }

}  // namespace

int64_t KeyValueCache::capacity(int64_t tokens, int64_t window) {
  return seen(tokens, window) + kSpareTokens;
}

void KeyValueCache::append(const Tensor& keys, const Tensor& values, int64_t window) {
  const int64_t added = seen(keys.size(0), window);
  if (!pairs_.defined() || length_ + added > pairs_.size(2)) {
    const int64_t kept = seen(length_ + added, window) - added;
    Tensor larger = keys.new_empty({2, keys.size(1), kept + added + kSpareTokens, keys.size(2)});
    if (kept > 0) larger.narrow(2, 0, kept).copy_(pairs_.narrow(2, length_ - kept, kept));
    pairs_ = std::move(larger);
    length_ = kept;
  }
  const Tensor room = pairs_.narrow(2, length_, added);
  room[0].copy_(keys.slice(0, -added).transpose(0, 1));
  room[1].copy_(values.slice(0, -added).transpose(0, 1));
  length_ += added;
}

// One query sees every key that is left, so there is no mask. Scores are float32, as in the fused kernels.
Tensor KeyValueCache::attend(const Tensor& query, const AttentionRule& rule) const {
  const Tensor pairs = pairs_.slice(2, length_ - seen(length_, rule.window), length_).to(at::kFloat);
  const Tensor grouped = query.to(at::kFloat).reshape({pairs.size(1), -1, query.size(1)});
  const Tensor scores = grouped.bmm(pairs[0].mT()).mul_(rule.scale);  // [kv_heads, heads of each, keys]
  if (rule.cap > 0) scores.div_(rule.cap).tanh_().mul_(rule.cap);
  // A sink is one more score, whose value is zero.
  const Tensor all =
      rule.sinks.defined() ? at::cat({scores, rule.sinks.view({pairs.size(1), -1, 1})}, 2) : scores;
  return all.softmax(2).narrow(2, 0, scores.size(2)).bmm(pairs[1]).view({1, -1}).to(query.scalar_type());
}

}  // namespace peftrun
