#pragma once

#include "core/error.hpp"
#include "hub/hub.hpp"

namespace peftrun {

// The folder of a model's config, or else that of an adapter.
inline std::filesystem::path fetch_model_or_adapter(Hub& hub, const Location& model,
                                                    const std::string& commit = {}) {
  try {
    return hub.fetch({model.path_or_id, model.revision, Content::kConfig}, commit);
  } catch (const InputError& not_a_model) {
    try {
      return hub.fetch({model.path_or_id, model.revision, Content::kAdapter}, commit);
    } catch (const InputError&) {
      throw not_a_model;  // NOLINT(misc-throw-by-value-catch-by-reference): the first error is the one that
                          // helps.
    }
  }
}

}  // namespace peftrun
