#include "model/residual/ngram_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/units.hpp"

namespace peftrun {

std::vector<int64_t> NgramTable::head_offsets() const {
  std::vector<int64_t> offsets(head_rows.size());
  std::exclusive_scan(head_rows.begin(), head_rows.end(), offsets.begin(), int64_t{0});
  return offsets;
}

Modules NgramTable::shard_modules(int64_t layer) const {
  Modules modules;
  const int64_t each = ceil_div(rows, shards);
  for (int64_t first = 0; first < rows; first += each) {
    modules.push_back({fmt::format("{}.ngram_embedding.shard_{}", path, modules.size()),
                       Module::Kind::kNgramShard, layer, std::min(each, rows - first), width});
  }
  return modules;
}

void append_ngram_rows(const std::vector<NgramTable>& tables, int64_t position,
                       const std::function<int64_t(int64_t)>& id_before, std::vector<int64_t>& rows) {
  int64_t table_start = 0;
  for (const NgramTable& table : tables) {
    // It wraps around as int64 does in torch, which only tokens that were added to the vocabulary can cause.
    const auto term = [&](int64_t id, int64_t back) {
      return static_cast<uint64_t>(id) * static_cast<uint64_t>(table.multipliers.at(back));
    };
    const int64_t heads = std::ssize(table.head_rows) / (table.longest - 1);
    uint64_t hash = term(id_before(0), 0);
    int64_t head_start = table_start;
    bool has_ended = false;
    for (int64_t back = 1; back < table.longest; ++back) {
      has_ended = has_ended || back > position || id_before(back) == table.eos;
      hash ^= term(has_ended ? table.eos : id_before(back), back);
      for (int64_t head = (back - 1) * heads; head < back * heads; ++head) {
        const int64_t size = table.head_rows[head];
        const int64_t rest = static_cast<int64_t>(hash) % size;
        rows.push_back(head_start + (rest < 0 ? rest + size : rest));
        head_start += size;
      }
    }
    table_start += table.rows;
  }
}

}  // namespace peftrun
