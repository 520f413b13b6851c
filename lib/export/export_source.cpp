#include "export/export_source.hpp"

#include "hub/model_or_adapter.hpp"

namespace peftrun::gguf {

ExportSource::ExportSource(const ExportRequest& request)
    : request_(request), config_folder_(fetch_model_or_adapter(hub_, {request.model})) {
  if (is_adapter_folder(config_folder_)) {
    adapter_ = StoredAdapter::read(hub_.fetch({request.model, "", Content::kAdapter}));
    base_.emplace(*adapter_, request.base, hub_);
    config_folder_ = base_->fetch(Content::kConfig);
  } else if (request.base || request.adapter_only || request.onto != Onto::kAuto) {
    throw InputError("{}: it is a whole model, and {} is for an adapter; leave that out", request.model,
                     request.base           ? "--base"
                     : request.adapter_only ? "--adapter-only"
                                            : "--onto");
  }
  spec_ = read_model_spec(config_folder_);
  if (!adapter_) return;
  adapter_->check_fit(spec_);
  adapter_->require_sound();
}

std::vector<fs::path> ExportSource::fetch_tokenizers() {
  fetch(Content::kGeneration);  // It has stop tokens.
  if (!adapter_) return {fetch(Content::kTokenizer)};
  base_->fetch_tokenizer();
  return {config_folder_, adapter_->folder};
}

fs::path ExportSource::fetch(Content content) {
  return base_ ? base_->fetch(content) : hub_.fetch({request_.model, "", content});
}

}  // namespace peftrun::gguf
