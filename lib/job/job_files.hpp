#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "config/fwd.hpp"
#include "core/files/files.hpp"
#include "hub/hub.hpp"

namespace peftrun {

// Finds or downloads a job's files: one rank on each host does, at the commit that the root resolved, and
// tells the others where they are. All ranks must make the same calls.
class JobFiles {
 public:
  // Fetches the small files: the model's config and the adapters. If config.model.path is an adapter, it
  // becomes that adapter's base, and the adapter the first of model.base_adapters.
  // A hub base is taken at `commit`, or else, unless model.revision is set, at the commit that an adapter
  // names.
  JobFiles(Config& config, const std::optional<std::string>& adapter, World& world,
           const std::string& commit = {});

  const fs::path& model_config() const { return model_config_; }
  const std::vector<fs::path>& base_adapters() const { return base_adapters_; }
  const std::optional<fs::path>& adapter() const { return adapter_; }

  // For stack_tokenizers(): tokenizer.path, or else the model's folder and the adapters'. Empty if none has a
  // tokenizer.json, which still serves rows of token ids. With tokenizer.tekken, the adapters' are left out.
  std::vector<fs::path> fetch_tokenizer(const TokenizerConfig& config);
  fs::path fetch_weights();

  // Does for the objective's teacher, if it has one, what the constructor does. `config` went through that.
  void find_teacher(const Config& config);
  JobFiles* teacher() const { return teacher_.get(); }

 private:
  std::string commit_in_adapters(const std::string& base) const;
  fs::path fetch_on_each_host(const Location& location,
                              const std::function<fs::path(const std::string& commit)>& fetch);
  fs::path fetch_on_each_host(const Location& location);

  World& world_;
  Hub hub_;
  Location model_;
  fs::path model_config_;
  std::vector<fs::path> base_adapters_;
  std::optional<fs::path> adapter_;
  std::unique_ptr<JobFiles> teacher_;
};

}  // namespace peftrun
