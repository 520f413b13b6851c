#pragma once

#include <optional>
#include <string>
#include <vector>

#include "export/export.hpp"
#include "merge/adapter_base.hpp"

namespace peftrun::gguf {

// What is exported: a model, or an adapter with its base. The weights are downloaded only when asked for.
class ExportSource {
 public:
  // Throws InputError if the adapter is faulty, or the request's options are not for a plain model.
  explicit ExportSource(const ExportRequest& request);

  const std::string& model_name() const { return base_ ? base_->name() : request_.model; }
  const fs::path& config_folder() const { return config_folder_; }
  const ModelSpec& spec() const { return spec_; }
  const std::optional<StoredAdapter>& adapter() const { return adapter_; }

  // The model's, and then any adapter's.
  std::vector<fs::path> fetch_tokenizers();
  fs::path fetch_weights() { return fetch(Content::kModel); }

 private:
  fs::path fetch(Content content);

  const ExportRequest& request_;
  Hub hub_;
  std::optional<StoredAdapter> adapter_;
  std::optional<AdapterBase> base_;
  fs::path config_folder_;
  ModelSpec spec_;
};

}  // namespace peftrun::gguf
