#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "hub/http/http.hpp"
#include "hub/hub.hpp"
#include "hub/tree.hpp"

namespace peftrun::hub {

// HF_ENDPOINT's value. Throws InputError, which does not quote it, because it may hold a password.
Url parse_endpoint(std::string_view text);

struct Listing {
  std::string commit;
  std::set<std::string>
      files;  // Only for looking names up: they are not checked, so never use one as a path.
};

struct TreePage {
  Url address;
  Tree files;
  std::optional<Url> next;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  std::string blob;  // Its ETag: the SHA-256 of a large file, Git's object id of a small one.
  int64_t size = 0;
};

// One revision of a repository on the hub. Each call is a single attempt, which throws NetworkError, or
// InputError if the hub refuses.
//
// A commit is asked for by its id. A mirror may serve it only under the revision's name; it is then asked for
// by that, and each answer is checked to be of the commit.
class RemoteRepo {
 public:
  RemoteRepo(RepoKind kind, std::string id, const std::string& revision, const HubSettings& settings,
             HttpClient& http);

  // What the revision stands for now. A data set's listing is only its commit: it may have more files than
  // one answer holds, so they come in pages.
  Listing resolve(double timeout_seconds);
  Listing list_commit(const std::string& commit, double timeout_seconds);
  // Without an address, the first page. A model's is asked for only by the commit's id, since a run needs
  // no more than its listing.
  TreePage list_page(const std::string& commit, const std::optional<Url>& address);

  RemoteFile describe(const std::string& commit, const std::string& name);

  // Asks for the bytes from `offset` on. A server may send them all instead, with status 200.
  void read(const RemoteFile& file, int64_t offset, const BodySink& sink);

  // Call it before keeping what read() or list_page() gave. If an answer by name did not give its commit,
  // this checks that the name still stands for `commit`.
  void confirm(const std::string& commit);

 private:
  struct Answer : Response {
    std::string origin;        // Who gave it, after redirects.
    bool lacks_token = false;  // The user has a token, but it is not valid, so this is what anyone gets.
  };

  Url address(const std::string& path) const;
  Url file_address(const std::string& revision, const std::string& name) const;
  Url tree_address(const std::string& revision) const;
  Url listing_address(const std::string& revision) const;
  std::string web_path() const;
  std::string api_path() const;
  Listing read_listing(const Answer& answer, const std::string& body, const std::string& revision) const;
  Answer send_for(const std::string& commit, const std::function<Answer(const std::string& revision)>& ask);
  bool is_refusal(const Answer& answer) const;
  void check_commit(const std::string& offered, const std::string& commit) const;
  Answer get_text(const Url& url, double timeout_seconds, std::string& body);
  Answer send(const Request& request, const BodySink& sink);
  Answer send_with(const std::string& token, Request request, const BodySink& sink);
  [[noreturn]] void fail(const Answer& answer, const std::string& file) const;

  std::string id_;
  RepoKind kind_;
  std::string name_;  // The revision, or main if that is a commit.
  bool was_given_commit_;
  bool asks_by_name_ = false;
  bool is_unconfirmed_ = false;
  const HubSettings& settings_;
  std::string token_;  // Empty once the hub has rejected it and served the repository without it.
  HttpClient& http_;
  Url endpoint_;
};

}  // namespace peftrun::hub
