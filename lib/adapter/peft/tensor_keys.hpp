#pragma once

#include <optional>
#include <string>

#include "adapter/change.hpp"

// The names of an adapter's tensors.
namespace peftrun {

struct TensorKey {
  std::string path;  // The module's.
  Role role;
  bool is_bare = false;     // A plain `.weight` or `.bias`, whose meaning the config decides.
  bool is_renamed = false;  // PEFT would not have found it under the name that it has.
};

// Drops wrappers' segments, a missing or repeated prefix and an adapter's name. Nothing if no role fits.
std::optional<TensorKey> parse_tensor_key(const std::string& name);

// The name under which PEFT looks for the tensor, which depends on what else the module has.
std::string tensor_key(const std::string& path, Role role, const LazyChange& change);

// By its name, in any family.
bool is_embedding_or_head_path(const std::string& path);
bool is_embedding_path(const std::string& path);

// The changes' entry for the embedding, or their end.
LazyChanges::const_iterator find_embedding(const LazyChanges& changes);

// The block that the path lies in, if any.
std::optional<int64_t> layer_of(const std::string& path);

}  // namespace peftrun
