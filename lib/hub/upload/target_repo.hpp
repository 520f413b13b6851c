#pragma once

#include <set>
#include <span>
#include <string>

#include "hub/upload/hub_api.hpp"
#include "hub/upload/local_file.hpp"

namespace peftrun::hub {

// A model repository's main branch, to write to. The methods retry what may pass, and then throw RunError, or
// InputError if the hub denies access.
class TargetRepo {
 public:
  // Creates it unless it exists, in which case `is_public` changes nothing. `id` is NAME or OWNER/NAME.
  TargetRepo(HubApi& api, std::string id, bool is_public);

  const std::string& id() const { return id_; }
  std::string address() const { return api_.address("/" + id_).text(); }
  bool is_public() const { return is_public_; }  // As the hub says.
  const std::set<std::string>& files() const { return files_; }

  // One commit, so the repository never holds half of an upload. Returns how many files that changed; with
  // none there is no commit.
  int64_t commit(std::span<LocalFile> files, const std::set<std::string>& removed,
                 const std::string& summary);
  void make_public();

 private:
  bool create();
  void look(bool is_new);
  std::string commit_lines(std::span<LocalFile> files, const std::set<std::string>& removed);
  Url api_address(const std::string& path) const { return api_.address("/api/models/" + id_ + path); }
  template <typename Operation>
  void retry(const Operation& operation);

  HubApi& api_;
  std::string id_;
  bool is_public_;
  std::set<std::string> files_;
  std::set<std::string> stored_;  // The large files that this has uploaded.
};

// Throws InputError if the hub would refuse a commit for this README.md's metadata.
void check_model_card(HubApi& api, const std::string& text);

}  // namespace peftrun::hub
