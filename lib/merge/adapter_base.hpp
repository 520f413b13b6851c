#pragma once

#include <optional>
#include <string>

#include "adapter/peft/stored_adapter.hpp"
#include "hub/hub.hpp"

namespace peftrun {

// The model that an adapter goes on. Errors are those of Hub.
class AdapterBase {
 public:
  // `given` is --base. The hub must outlive it.
  AdapterBase(const StoredAdapter& adapter, const std::optional<std::string>& given, Hub& hub);

  const std::string& name() const { return location_.path_or_id; }
  fs::path fetch(Content content) const;
  // Only warns if that fails and the adapter has a tokenizer of its own.
  void fetch_tokenizer() const;

 private:
  Hub& hub_;
  fs::path adapter_folder_;
  bool is_given_;
  Location location_;
};

}  // namespace peftrun
