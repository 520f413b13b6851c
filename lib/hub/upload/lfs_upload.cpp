#include "hub/upload/lfs_upload.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/console/meter.hpp"
#include "core/units.hpp"
#include "hub/http/retry.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr const char* kLfsType = "application/vnd.git-lfs+json";

class LfsUpload {
 public:
  LfsUpload(HubApi& api, const std::string& repo, LocalFile& file)
      : api_(api), repo_(repo), file_(file), object_{{"oid", file.sha256()}, {"size", file.size()}} {}

  // It asks for new addresses, since signed ones expire.
  void attempt() try {
    const Json actions = ask_for_actions();
    if (!actions.contains("upload")) return log::info("{}: the hub already has its content", file_.name());
    log::info("{}: uploading {}", file_.name(), format_bytes(file_.size()));
    const Json& upload = actions["upload"];
    const Url url = api_.given_address(upload.at("href"));
    if (const Json header = upload.value("header", Json()); header.contains("chunk_size")) {
      put_parts(url, header);
    } else {
      put(url, 0, file_.size());
    }
    if (actions.contains("verify"))
      api_.require(api_.call(Method::kPost, api_.given_address(actions["verify"].at("href")), object_),
                   "verify " + file_.name());
  } catch (const Json::exception&) {
    throw NetworkError::lasting("the hub's answer is not one of Git LFS");
  }

 private:
  Json ask_for_actions() {
    const Json request{{"operation", "upload"},
                       {"transfers", {"basic", "multipart"}},
                       {"objects", Json::array({object_})},
                       {"hash_algo", "sha256"},
                       {"ref", {{"name", "main"}}}};
    const Url url = api_.address(fmt::format("/{}.git/info/lfs/objects/batch", repo_));
    const Json answer =
        api_.require(api_.call(Method::kPost, url, request, kLfsType), "upload " + file_.name())
            .json()
            .at("objects")
            .at(0);
    if (answer.contains("error"))
      throw RunError("{}: the hub does not take it: {}", file_.name(),
                     api_.quote(answer["error"].value("message", "")));
    return answer.value("actions", Json());
  }

  // `header` has the parts' size, and an address under each part's number.
  void put_parts(const Url& completion, const Json& header) {
    const Json& size = header["chunk_size"];
    const int64_t part_bytes =
        size.is_string() ? parse_count(size.get<std::string>()).value_or(0) : size.get<int64_t>();
    std::map<int64_t, std::string> addresses;
    for (const auto& [key, value] : header.items()) {
      if (const std::optional<int64_t> number = parse_count(key)) addresses[*number] = value;
    }
    if (part_bytes <= 0 || std::ssize(addresses) != (file_.size() - 1) / part_bytes + 1)
      throw NetworkError::lasting("the parts that the hub asks for do not make up the file");
    Json parts = Json::array();
    for (const auto& [number, address] : addresses) {
      const int64_t start = part_bytes * static_cast<int64_t>(parts.size());
      const std::string etag =
          put(api_.given_address(address), start, std::min(part_bytes, file_.size() - start)).header("etag");
      if (etag.empty())
        throw NetworkError::lasting(fmt::format("the storage gave no ETag for part {}", number));
      parts.push_back({{"partNumber", parts.size() + 1}, {"etag", etag}});
    }
    send_signed({.method = Method::kPost,
                 .url = completion,
                 .headers = {fmt::format("Content-Type: {}", kLfsType), fmt::format("Accept: {}", kLfsType)},
                 .body = RequestBody::of(Json{{"oid", file_.sha256()}, {"parts", parts}}.dump())});
  }

  Reply put(const Url& url, int64_t start, int64_t bytes) {
    const auto read = [&](int64_t offset, std::span<char> piece) {
      file_.content().read(start + offset, piece.data(), std::ssize(piece));
      sent_ += std::ssize(piece);
      if (api_.settings().shows_progress) show(start + offset);
    };
    return send_signed({.method = Method::kPut, .url = url, .body = {bytes, read}});
  }

  // A cut repeats only this request, but an expired signature the whole attempt.
  Reply send_signed(const Request& request) {
    Reply reply =
        Retrier(file_.name(), api_.settings()).run([&] { return api_.call_without_token(request); });
    if (reply.succeeded()) return reply;
    const std::string cause = fmt::format("{} answered with HTTP {}", reply.origin, reply.status);
    // S3 answers 400 to a connection that has stalled.
    throw reply.status == 403 || reply.status == 400 ? NetworkError::passing(cause)
                                                     : NetworkError::lasting(cause);
  }

  void show(int64_t position) {
    meter_.update([&] {
      return Reading{file_.name(),
                     static_cast<double>(position) / static_cast<double>(file_.size()),
                     {fmt::format("{} of {}", format_bytes(position), format_bytes(file_.size())),
                      meter_.byte_rate(sent_)}};
    });
  }

  HubApi& api_;
  const std::string& repo_;
  LocalFile& file_;
  Json object_;
  Meter meter_;
  int64_t sent_ = 0;
};

}  // namespace

void upload_large_file(HubApi& api, const std::string& repo, LocalFile& file) {
  LfsUpload upload(api, repo, file);
  Retrier(file.name(), api.settings()).run([&] { upload.attempt(); });
}

}  // namespace peftrun::hub
