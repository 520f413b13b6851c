#include "engine/ngram_rows.hpp"

#include <ATen/ops/empty.h>

namespace peftrun {

std::optional<TokenList> hash_ngrams(const PackedBatch& batch, const ModelSpec& spec, at::Device device) {
  if (spec.ngram_tables.empty()) return std::nullopt;
  const bool shares_prompts = !batch.token_at_place.empty();
  std::vector<int64_t> rows;
  for (int64_t token = 0; token < std::ssize(batch.input_ids); ++token) {
    const int64_t place = shares_prompts ? batch.place_of_token[token] : token;
    const auto id_before = [&](int64_t back) {
      return batch.input_ids[shares_prompts ? batch.token_at_place[place - back] : place - back];
    };
    append_ngram_rows(spec.ngram_tables, batch.positions[place], id_before, rows);
  }
  return TokenList(rows, device);
}

void look_up_ngrams(std::vector<Lane>& lanes, const ModelUnits& model, GatherWindow& window,
                    const Compute& compute) {
  const std::vector<NgramTable>& tables = model.spec.ngram_tables;
  if (tables.empty()) return;
  std::vector<std::pair<const TokenList*, Tensor>> wanted;
  for (Lane& lane : lanes) {
    for (MicroBatch& batch : lane.batches) {
      const TokenList& ngrams = batch.ngrams.value();
      const Tensor rows = at::empty({ngrams.size(), tables.front().width}, compute.options());
      batch.context.ngram_rows = rows.view({batch.tokens.size(), std::ssize(tables), -1});
      wanted.emplace_back(&ngrams, rows);
    }
  }
  for (const VocabularySlice& slice : model.ngrams) {
    const Lease lease = window.acquire(slice.unit);
    const Tensor stored = lease.weights().weight(slice.weight).stored();
    for (const auto& [ngrams, rows] : wanted) ngrams->copy_rows(stored, slice.first_token, rows);
  }
}

}  // namespace peftrun
