#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "adapter/frozen_model.hpp"
#include "adapter/peft/stored_adapter.hpp"
#include "adapter/peft/trained_base.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// An adapter that the job reads, with what its folder says of it.
struct InputAdapter : StoredAdapter {
  std::string fingerprint;
  std::optional<TrainedBase> trained;

  // As bind_to_model(), with a warning if it was trained on other weights, or on another quantization of
  // them.
  AdapterSpec bind(const FrozenModel& model, const Codec& codec, const std::string& model_name) const;
};

// The frozen adapters that a job builds on, and the one on top that it trains further or evaluates.
class InputAdapters {
 public:
  // Frozen ones come first. `model` takes on the adapter's vocabulary. Throws InputError if it does not fit.
  void read(const fs::path& folder, bool is_top, ModelSpec& model);

  // An adapter that was trained on top of others holds them, so applying them as well would count them twice.
  // Returns the fingerprints of all the frozen adapters that the result will hold.
  std::set<std::string> drop_included();

  std::span<const InputAdapter> all() const { return adapters_; }
  std::span<const InputAdapter> frozen() const { return all().first(adapters_.size() - (has_top_ ? 1 : 0)); }
  const InputAdapter* top() const { return has_top_ ? &adapters_.back() : nullptr; }

  // A token that an adapter's own tokenizer has under the same id keeps the embedding that it was trained
  // with.
  std::vector<int64_t> untrained(std::vector<int64_t> ids, const Tokenizer& tokenizer,
                                 const fs::path& model_folder) const;

  std::string weights_fingerprint() const;
  std::string scales_fingerprint() const;

 private:
  std::vector<InputAdapter> adapters_;
  bool has_top_ = false;
};

}  // namespace peftrun
