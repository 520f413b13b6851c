#include "merge/adapter_base.hpp"

#include "adapter/peft/trained_base.hpp"
#include "core/console/log.hpp"
#include "merge/companion_files.hpp"
#include "merge/merge.hpp"

namespace peftrun {

AdapterBase::AdapterBase(const StoredAdapter& adapter, const std::optional<std::string>& given, Hub& hub)
    : hub_(hub), adapter_folder_(adapter.folder), is_given_(given.has_value()) {
  if (!adapter.config) adapter.require_sound();
  const std::string& named = adapter.config->base;
  if (!given && named.empty())
    throw InputError("{}: its config names no base model; give one with --base", adapter.folder.string());
  location_ = base_of(adapter, given ? *given : locate_base(named, adapter.folder), hub);
}

fs::path AdapterBase::fetch(Content content) const {
  try {
    return hub_.fetch({location_.path_or_id, location_.revision, content});
  } catch (const InputError& error) {
    if (is_given_) throw;
    throw InputError("the base that the adapter names cannot be had, so give it with --base. {}",
                     error.what());
  }
}

void AdapterBase::fetch_tokenizer() const {
  try {
    fetch(Content::kTokenizer);
  } catch (const InputError& error) {
    if (!has_tokenizer(adapter_folder_)) throw;
    log::warn("going on with the adapter's tokenizer files alone. {}", error.what());
  }
}

}  // namespace peftrun
