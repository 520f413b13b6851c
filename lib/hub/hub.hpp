#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

namespace peftrun {

namespace hub {
class Revision;
}

// Where the Hugging Face Hub and its cache are. docs/models.md lists the environment variables.
struct HubSettings {
  std::filesystem::path cache;  // Holds the models--ORG--NAME folders; empty if there is no home folder.
  std::string endpoint = "https://huggingface.co";
  std::string token;         // Empty for anonymous access.
  std::string token_source;  // The variable or file that gave a token, even a malformed one, for messages.
  std::filesystem::path ca_bundle;  // Empty for libcurl's own.
  std::filesystem::path ca_folder;  // More certificates, named by their hashes; may be empty.
  std::string offline_by;           // The variable that turns the network off; empty if none does.
  std::string datasets_offline_by;  // The same, for data sets.
  bool uses_symlinks = true;
  bool warns_of_no_symlinks = true;
  bool shows_progress = true;
  double timeout_seconds = 10;                 // The longest wait for a connection, or for the next byte.
  std::optional<double> etag_timeout_seconds;  // The same, when asking what a file or a revision is now.
  int retries = 5;                 // In a row; an attempt that gets further than before resets the count.
  double first_retry_seconds = 1;  // Doubles with each retry.

  // Throws InputError if a variable's value is invalid.
  static HubSettings from_environment();
};

// What a multimodal model needs to read images.
constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json",
                                     "chat_template.json"};

enum class Content { kConfig, kModel, kTokenizer, kTekken, kProcessor, kAdapter, kGeneration };

enum class RepoKind { kModel, kDataset };

struct Location {
  std::string path_or_id;  // An existing folder wins over a hub id of the same name.
  std::string revision;    // A branch, a tag, refs/pr/N or a commit; empty means main.
  Content content = Content::kModel;
};

// The hub as one run sees it: each revision is resolved to a commit once, and all its files come from that.
// Any number of processes may fetch into one cache at once. The methods throw InputError for a bad location
// or refused access, and RunError when the network or the disk fails.
class Hub {
 public:
  // Without settings, it reads the environment's when it first needs them.
  explicit Hub(std::optional<HubSettings> settings = std::nullopt);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  // The location's commit. Empty for a folder, and offline for a revision that the cache lacks.
  std::string resolve(const Location& location);

  // The local folder that holds the files: the folder itself, or the cache's snapshot, downloading what is
  // missing. `commit` is what another host's resolve() gave, if any.
  std::filesystem::path fetch(const Location& location, const std::string& commit = {});

  // An empty `name` means main.
  hub::Revision& revision(RepoKind kind, const std::string& id, const std::string& name);

 private:
  std::optional<HubSettings> settings_;
  std::map<std::tuple<RepoKind, std::string, std::string>, std::unique_ptr<hub::Revision>> revisions_;
};

}  // namespace peftrun
