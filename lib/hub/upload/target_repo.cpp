#include "hub/upload/target_repo.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/encodings.hpp"
#include "core/units.hpp"
#include "hub/http/retry.hpp"
#include "hub/names.hpp"
#include "hub/upload/lfs_upload.hpp"

namespace peftrun::hub {
namespace {

constexpr int64_t kSampleBytes = 512;
constexpr int64_t kLargestInlineFile = 100 * kMiB;  // The hub asks for LFS from 10 MB.

std::string commit_line(const char* key, const Json& value) {
  return Json{{"key", key}, {"value", value}}.dump() + "\n";
}

Json preupload_request(std::span<const LocalFile> files) {
  Json request;
  for (const LocalFile& file : files) {
    request["files"].push_back(
        {{"path", file.name()},
         {"size", file.size()},
         {"sample", to_base64(file.content().read(0, std::min(kSampleBytes, file.size())))}});
  }
  return request;
}

// The line for a file that travels inside the commit; empty if the repository has it as it is.
std::string inline_file_line(LocalFile& file, const Json& present) {
  if (file.size() > kLargestInlineFile)
    throw NetworkError::lasting(
        fmt::format("the hub does not offer LFS for {}, which is too large without", file.name()));
  const std::string content = file.content().read(0, file.size());
  if (present == git_blob_id(content)) return {};
  return commit_line("file",
                     {{"path", file.name()}, {"encoding", "base64"}, {"content", to_base64(content)}});
}

}  // namespace

template <typename Operation>
void TargetRepo::retry(const Operation& operation) {
  Retrier(id_, api_.settings()).run([&] {
    try {
      operation();
    } catch (const Json::exception&) {
      throw NetworkError::lasting("the endpoint does not answer as the hub does");
    }
  });
}

TargetRepo::TargetRepo(HubApi& api, std::string id, bool is_public)
    : api_(api), id_(std::move(id)), is_public_(is_public) {
  if (id_.find('/') == std::string::npos) {
    retry([&] {
      const std::string owner =
          api_.require(api_.call({.url = api_.address("/api/whoami-v2")}), "find your account")
              .json()
              .at("name");
      if (!is_repo_id(owner + "/" + id_))
        throw NetworkError::lasting("the hub gave no usable name for your account");
      id_ = owner + "/" + id_;
    });
  }
  bool is_new = false;
  retry([&] { is_new = create(); });
  retry([&] { look(is_new); });
}

bool TargetRepo::create() {
  const size_t slash = id_.find('/');
  const Reply reply = api_.call(Method::kPost, api_.address("/api/repos/create"),
                                {{"organization", id_.substr(0, slash)},
                                 {"name", id_.substr(slash + 1)},
                                 {"visibility", is_public_ ? "public" : "private"}});
  if (reply.status == 409 && reply.complaint.find("conflicting operation") != std::string::npos)
    throw NetworkError::passing("the hub is busy with this repository");
  if (reply.status == 409) return false;
  // A token may be allowed to write to a repository, and not to create any.
  if (reply.status >= 401 && reply.status <= 403 && api_.call({.url = api_address("")}).succeeded())
    return false;
  return api_.require(reply, "create " + id_).succeeded();
}

void TargetRepo::look(bool is_new) {
  const Json info = api_.require(api_.call({.url = api_address("")}), "read " + id_).json();
  if (!is_new || info.contains("private")) is_public_ = !info.at("private").get<bool>();
  files_.clear();
  for (const Json& file : info.value("siblings", Json::array()))
    files_.insert(file.at("rfilename").get<std::string>());
}

// Uploads the large files on the way.
std::string TargetRepo::commit_lines(std::span<LocalFile> files, const std::set<std::string>& removed) {
  const Json answer =
      api_.require(api_.call(Method::kPost, api_address("/preupload/main"), preupload_request(files)),
                   "write to " + id_)
          .json();
  std::map<std::string, Json> modes;
  for (const Json& mode : answer.at("files")) {
    const std::string name = mode.at("path");
    if (mode.value("shouldIgnore", false))
      throw InputError("{}: its .gitignore bars {}; remove that rule on the hub", id_, api_.quote(name));
    modes[name] = mode;
  }
  std::string lines;
  for (LocalFile& file : files) {
    Json& mode = modes[file.name()];
    if (mode.at("uploadMode") != "lfs" || file.size() == 0) {  // The storage takes no empty file.
      lines += inline_file_line(file, mode["oid"]);
    } else if (mode["oid"] != file.sha256()) {
      if (stored_.insert(file.sha256()).second) upload_large_file(api_, id_, file);
      lines += commit_line(
          "lfsFile",
          {{"path", file.name()}, {"algo", "sha256"}, {"oid", file.sha256()}, {"size", file.size()}});
    }
  }
  for (const std::string& name : removed) {
    if (files_.contains(name)) lines += commit_line("deletedFile", {{"path", name}});
  }
  return lines;
}

int64_t TargetRepo::commit(std::span<LocalFile> files, const std::set<std::string>& removed,
                           const std::string& summary) {
  int64_t changes = 0;
  // A commit whose answer was lost may have been made, so each attempt asks what is still to do.
  retry([&] {
    if (changes > 0) look(/*is_new=*/true);
    const std::string lines = commit_lines(files, removed);
    if (lines.empty()) return;
    changes = std::ranges::count(lines, '\n');
    for (const LocalFile& file : files) file.require_unchanged();
    const std::string header = commit_line("header", {{"summary", summary}, {"description", ""}});
    api_.require(api_.call({.method = Method::kPost,
                            .url = api_address("/commit/main"),
                            .headers = {"Content-Type: application/x-ndjson"},
                            .body = RequestBody::of(header + lines)}),
                 "commit to " + id_)
        .json()
        .at("commitOid");
  });
  return changes;
}

void TargetRepo::make_public() {
  retry([&] {
    api_.require(api_.call(Method::kPut, api_address("/settings"), {{"visibility", "public"}}),
                 fmt::format("make {} public", id_));
  });
  retry([&] { look(/*is_new=*/false); });
  if (!is_public_)
    throw RunError("{}: the files are there, but the hub has kept it private; change that at {}/settings",
                   id_, address());
}

void check_model_card(HubApi& api, const std::string& text) {
  const Reply reply = Retrier("README.md", api.settings()).run([&] {
    return api.call(Method::kPost, api.address("/api/validate-yaml"),
                    {{"content", text}, {"repoType", "model"}});
  });
  if (reply.status != 400) return;  // Any other refusal comes again, with a better cause.
  try {
    api.require(reply, "use the metadata at the top of README.md");
  } catch (const RunError& refusal) {
    throw InputError("{}", refusal.what());
  }
}

}  // namespace peftrun::hub
