#include "hub/remote.hpp"

#include <algorithm>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "core/units.hpp"
#include "hub/http/retry.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr const char* kCommitHeader = "x-repo-commit";
constexpr int64_t kMaxListingBytes = 64 * kMiB;

bool is_redirect(int status) {
  return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

InputError missing_revision(const std::string& id, const std::string& revision) {
  return InputError("{}: it has no revision '{}'; give one of its branches, tags or commits", id, revision);
}

std::optional<Listing> parse_listing(std::string_view text, RepoKind kind) try {
  const JsonFields info = JsonFields::parse(text, "the listing");
  Listing listing{.commit = info["sha"].as_text()};
  if (!is_commit(listing.commit)) return std::nullopt;
  if (kind == RepoKind::kModel) {
    for (const JsonFields& file : info["siblings"].items()) listing.files.insert(file["rfilename"].as_text());
  }
  return listing;
} catch (const InputError&) {
  return std::nullopt;
}

// The address in a Link header such as `<https://...>; rel="prev", <https://...>; rel="next"`.
std::optional<std::string> next_link(const std::string& header) {
  const size_t mark = std::min(header.find("rel=\"next\""), header.find("rel=next"));
  if (mark == std::string::npos) return std::nullopt;
  const size_t start = header.rfind('<', mark);
  if (start == std::string::npos) return "";
  return header.substr(start + 1, header.find('>', start) - start - 1);
}

}  // namespace

Url parse_endpoint(std::string_view text) {
  auto url = Url::parse(text);
  if (!url || !url->query.empty()) {
    throw InputError("HF_ENDPOINT is not of the form http[s]://HOST[:PORT][/PATH]; correct or unset it");
  }
  while (url->path.ends_with('/')) url->path.pop_back();
  return *url;
}

RemoteRepo::RemoteRepo(RepoKind kind, std::string id, const std::string& revision,
                       const HubSettings& settings, HttpClient& http)
    : id_(std::move(id)),
      kind_(kind),
      name_(is_commit(revision) ? "main" : revision),
      was_given_commit_(is_commit(revision)),
      settings_(settings),
      token_(settings.token),
      http_(http),
      endpoint_(parse_endpoint(settings.endpoint)) {}

Listing RemoteRepo::resolve(double timeout_seconds) {
  std::string body;
  const Answer answer = get_text(listing_address(name_), timeout_seconds, body);
  // A mirror may send no error code. Its 404 is then about the revision if the repository has a main branch.
  const std::string code = answer.header("x-error-code");
  if (code == "RevisionNotFound" ||
      (answer.status == 404 && code.empty() && name_ != "main" &&
       send({.url = listing_address("main"), .timeout_seconds = timeout_seconds}, {}).succeeded())) {
    throw missing_revision(id_, name_);
  }
  return read_listing(answer, body, name_);
}

Listing RemoteRepo::list_commit(const std::string& commit, double timeout_seconds) {
  std::string body;
  const Answer answer = get_text(listing_address(commit), timeout_seconds, body);
  if (!is_refusal(answer)) return read_listing(answer, body, commit);
  Listing listing = resolve(timeout_seconds);
  if (was_given_commit_ && listing.commit != commit) throw missing_revision(id_, commit);
  check_commit(listing.commit, commit);
  return listing;
}

TreePage RemoteRepo::list_page(const std::string& commit, const std::optional<Url>& address) {
  std::string body;
  Url page = address.value_or(tree_address(commit));
  const auto get_page = [&] { return get_text(page, settings_.timeout_seconds, body); };
  const auto get_first_page = [&](const std::string& revision) {
    page = tree_address(revision);
    return get_page();
  };
  const Answer answer = address || kind_ == RepoKind::kModel ? get_page() : send_for(commit, get_first_page);
  if (!answer.succeeded()) fail(answer, "");
  std::optional<Tree> files = parse_tree_page(body);
  const std::optional<std::string> link = next_link(answer.header("link"));
  const std::optional<Url> next = link ? page.follow(*link) : std::nullopt;
  if (!files || (link && !next))
    throw NetworkError::lasting(fmt::format("{} did not answer with a usable list of files", answer.origin));
  return {page, std::move(*files), next};
}

RemoteFile RemoteRepo::describe(const std::string& commit, const std::string& name) {
  const double timeout_seconds = settings_.etag_timeout_seconds.value_or(settings_.timeout_seconds);
  const Answer answer = send_for(commit, [&](const std::string& revision) {
    return send({Method::kHead, file_address(revision, name), {}, timeout_seconds}, {});
  });
  if (!answer.succeeded() && !is_redirect(answer.status)) fail(answer, name);

  const auto either = [&](const std::string& linked, const std::string& plain) {
    return answer.header(answer.headers.contains(linked) ? linked : plain);
  };
  const auto blob = blob_name_of(either("x-linked-etag", "etag"));
  const auto size = parse_count(either("x-linked-size", "content-length"));
  if (!blob || !size) {
    throw NetworkError::lasting(fmt::format("{} gave no usable {}", answer.origin, blob ? "size" : "ETag"));
  }
  confirm(commit);
  return {commit, name, *blob, *size};
}

// Every attempt starts at the hub, because the signed address that it redirects to expires.
void RemoteRepo::read(const RemoteFile& file, int64_t offset, const BodySink& sink) {
  const auto get = [&](const std::vector<std::string>& headers) {
    return send_for(file.commit, [&](const std::string& revision) {
      return send({Method::kGet, file_address(revision, file.name), headers, settings_.timeout_seconds},
                  sink);
    });
  };
  Answer answer = offset > 0 ? get({fmt::format("Range: bytes={}-", offset)}) : get({});
  if (answer.status == 416 && offset > 0) answer = get({});
  if (!answer.succeeded()) fail(answer, file.name);
}

void RemoteRepo::confirm(const std::string& commit) {
  if (is_unconfirmed_) check_commit(resolve(settings_.timeout_seconds).commit, commit);
  is_unconfirmed_ = false;
}

Url RemoteRepo::address(const std::string& path) const { return {endpoint_.origin, endpoint_.path + path}; }

Url RemoteRepo::file_address(const std::string& revision, const std::string& name) const {
  return address(
      fmt::format("{}/resolve/{}/{}", web_path(), percent_encode(revision), percent_encode(name, "/")));
}

Url RemoteRepo::tree_address(const std::string& revision) const {
  Url url = address(fmt::format("{}/tree/{}", api_path(), percent_encode(revision)));
  url.query = "?recursive=true";
  return url;
}

Url RemoteRepo::listing_address(const std::string& revision) const {
  return address(fmt::format("{}/revision/{}", api_path(), percent_encode(revision)));
}

std::string RemoteRepo::web_path() const { return (kind_ == RepoKind::kDataset ? "/datasets/" : "/") + id_; }

std::string RemoteRepo::api_path() const {
  return (kind_ == RepoKind::kDataset ? "/api/datasets/" : "/api/models/") + id_;
}

Listing RemoteRepo::read_listing(const Answer& answer, const std::string& body,
                                 const std::string& revision) const {
  if (!answer.succeeded()) fail(answer, "");
  auto listing = parse_listing(body, kind_);
  if (!listing || (is_commit(revision) && listing->commit != revision)) {
    throw NetworkError::lasting(
        fmt::format("{} did not answer with the commit and files of '{}'", answer.origin, revision));
  }
  return std::move(*listing);
}

// `ask` sends the request for a revision: the commit's id, or where that is refused, the name.
RemoteRepo::Answer RemoteRepo::send_for(const std::string& commit,
                                        const std::function<Answer(const std::string& revision)>& ask) {
  if (!asks_by_name_) {
    Answer answer = ask(commit);
    if (!is_refusal(answer)) {
      if (answer.headers.contains(kCommitHeader)) check_commit(answer.header(kCommitHeader), commit);
      return answer;
    }
  }
  // Set first, since a transfer that breaks off has delivered bytes too.
  const bool was_unconfirmed = std::exchange(is_unconfirmed_, true);
  Answer answer = ask(name_);
  if (answer.succeeded() || is_redirect(answer.status)) asks_by_name_ = true;
  if (answer.headers.contains(kCommitHeader)) {
    check_commit(answer.header(kCommitHeader), commit);
    is_unconfirmed_ = was_unconfirmed;
  }
  return answer;
}

// Whether the endpoint itself said no, as opposed to not now.
bool RemoteRepo::is_refusal(const Answer& answer) const {
  return answer.origin == endpoint_.origin && answer.status / 100 == 4 && !answer.may_pass() &&
         answer.status != 416;
}

void RemoteRepo::check_commit(const std::string& offered, const std::string& commit) const {
  if (offered == commit) return;
  throw RunError("{}: {} offers another commit than {}, which this run takes its files from; {}", id_,
                 endpoint_.origin, commit,
                 was_given_commit_
                     ? "choose another revision or HF_ENDPOINT"
                     : fmt::format("if '{}' has just moved, run again to take its new commit", name_));
}

RemoteRepo::Answer RemoteRepo::get_text(const Url& url, double timeout_seconds, std::string& body) {
  return send({.url = url, .timeout_seconds = timeout_seconds}, [&](const Response&, std::string_view bytes) {
    body += bytes;
    if (std::ssize(body) > kMaxListingBytes) throw NetworkError::lasting("the list of files has no end");
  });
}

// The hub turns down a request with an expired token even for a public repository, so that is sent again
// without it.
RemoteRepo::Answer RemoteRepo::send(const Request& request, const BodySink& sink) {
  Answer answer = send_with(token_, request, sink);
  answer.lacks_token = token_.empty() && !settings_.token_source.empty();
  if (token_.empty() || answer.origin != endpoint_.origin || (answer.status != 401 && answer.status != 403))
    return answer;

  Answer anonymous = send_with({}, request, sink);
  anonymous.lacks_token = true;
  if (anonymous.succeeded() || is_redirect(anonymous.status)) {
    log::warn("{}: the hub rejected the token in {}; going on without it", id_, settings_.token_source);
    token_.clear();
    return anonymous;
  }
  // 403 is for a valid token that may not read it.
  return answer.status == 401 ? anonymous : answer;
}

// Follows redirects. The token goes along only until the first one that leaves the endpoint's origin.
RemoteRepo::Answer RemoteRepo::send_with(const std::string& token, Request request, const BodySink& sink) {
  request.headers.emplace_back("Accept-Encoding: identity");  // Sizes and ranges count the file's own bytes.
  bool trusted = !token.empty();
  std::map<std::string, std::string> facts;  // What redirects said about the file. The earliest word counts.

  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    trusted = trusted && request.url.origin == endpoint_.origin;
    Request hop = request;
    if (trusted) hop.headers.push_back("Authorization: Bearer " + token);
    Answer answer{http_.send(hop, sink), request.url.origin};

    for (const char* name : {"x-linked-etag", "x-linked-size", kCommitHeader}) {
      if (answer.headers.contains(name)) facts.emplace(name, answer.header(name));
      if (facts.contains(name)) answer.headers[name] = facts[name];
    }
    const bool described = facts.contains("x-linked-etag") && facts.contains("x-linked-size");
    if (!is_redirect(answer.status) || (request.method == Method::kHead && described)) return answer;

    const auto next = request.url.follow(answer.header("location"));
    if (!next) {
      throw NetworkError::lasting(fmt::format("{} redirected to an unusable address", answer.origin));
    }
    request.url = *next;
  }
  throw NetworkError::lasting(
      fmt::format("{} redirected more than {} times", endpoint_.origin, kMaxRedirects));
}

// The server's own words are never quoted: they may echo the token or a signature.
void RemoteRepo::fail(const Answer& answer, const std::string& file) const {
  const int status = answer.status;
  const std::string cause = fmt::format("{} answered with HTTP {}", answer.origin, status);
  const bool from_storage = answer.origin != endpoint_.origin;
  // Storage answers 403 when a signature has expired; the next attempt gets a new one.
  if (answer.may_pass() || (from_storage && status == 403)) {
    throw NetworkError::passing(cause, requested_wait(answer, std::time(nullptr)));
  }
  if (from_storage || (status != 401 && status != 403 && status != 404)) throw NetworkError::lasting(cause);

  const std::string code = answer.header("x-error-code");
  std::string access = "set HF_TOKEN to a token that may read it";
  if (answer.lacks_token) {
    access = fmt::format("give a valid token: the hub rejected the token in {}, so make a new one at {}",
                         settings_.token_source, address("/settings/tokens").text());
  } else if (!token_.empty()) {
    access = fmt::format("check that the token in {} may read it", settings_.token_source);
  }
  if (code == "GatedRepo") {
    throw InputError("{}: it is gated; accept its terms at {} and {}", id_, address(web_path()).text(),
                     access);
  }
  if (status == 403) {
    throw InputError("{}: {} denies access to it; check the spelling, and {}", id_, answer.origin, access);
  }
  if (status == 404 && !file.empty() && code != "RepoNotFound") {
    throw InputError("{}: {} lists {} but does not serve it; choose another revision or HF_ENDPOINT", id_,
                     answer.origin, file);
  }
  // The hub does not let on whether a private repository exists.
  throw InputError("{}: it is neither a folder nor a {} on {}; check the spelling, and if it is private, {}",
                   id_, kind_ == RepoKind::kDataset ? "data set" : "repository", answer.origin, access);
}

}  // namespace peftrun::hub
