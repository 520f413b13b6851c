#include <curl/curl.h>

#include <algorithm>
#include <exception>
#include <new>
#include <optional>

#include "core/stopwatch.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "hub/http/http.hpp"
#include "hub/http/proxy.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr size_t kLongestComplaint = 4096;

// The status and headers of the final response, without those of a proxy or an interim one.
Response response_of(CURL* handle) {
  long status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  Response response{.status = static_cast<int>(status)};
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;)
    response.headers[lower_case(header->name)] = header->value;
  return response;
}

// What libcurl's callbacks share during one exchange.
struct Exchange {
  CURL* handle;
  const Request& request;
  const BodySink& sink;
  std::optional<Response> response;  // From the body's first bytes on.
  Stopwatch silence;
  std::exception_ptr failure;
  int64_t sent = 0;  // Of the request's body.
  std::string complaint;
};

size_t on_header(char* /*line*/, size_t /*one*/, size_t count, void* context) {
  static_cast<Exchange*>(context)->silence.restart();
  return count;
}

// An exception must not cross libcurl's C frames: it is kept, and a short count ends the transfer.
size_t on_body(char* data, size_t /*one*/, size_t count, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    if (!exchange.response) exchange.response = response_of(exchange.handle);
    if (exchange.response->succeeded() && exchange.sink) exchange.sink(*exchange.response, {data, count});
    if (!exchange.response->succeeded())
      exchange.complaint.append(data, std::min(count, kLongestComplaint - exchange.complaint.size()));
    exchange.silence.restart();
    return count;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

size_t on_read(char* data, size_t /*one*/, size_t most, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    const size_t count = std::min<size_t>(most, exchange.request.body.size - exchange.sent);
    if (count > 0) exchange.request.body.read(exchange.sent, {data, count});
    exchange.sent += static_cast<int64_t>(count);
    exchange.silence.restart();
    return count;
  } catch (...) {
    exchange.failure = std::current_exception();
    return CURL_READFUNC_ABORT;
  }
}

// libcurl seeks only from the start.
int on_seek(void* context, curl_off_t offset, int /*origin*/) {
  static_cast<Exchange*>(context)->sent = offset;
  return CURL_SEEKFUNC_OK;
}

// Called about once a second while nothing arrives. A result other than zero ends the transfer.
int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const auto& exchange = *static_cast<Exchange*>(context);
  if (exchange.request.is_abandoned && exchange.request.is_abandoned()) return 1;
  return exchange.silence.seconds() > exchange.request.timeout_seconds ? 1 : 0;
}

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

HeaderList header_list(std::vector<std::string> headers) {
  headers.emplace_back(
      "Expect:");  // Or libcurl would wait for leave to send a body, which not every server gives.
  HeaderList list(nullptr, curl_slist_free_all);
  for (const std::string& header : headers) {
    curl_slist* const head = curl_slist_append(list.get(), header.c_str());
    if (head == nullptr) throw std::bad_alloc();
    if (!list) list.reset(head);
  }
  return list;
}

// libcurl's detailed messages can quote the address with its signature, so only its fixed ones are used.
NetworkError describe(CURLcode code, const Request& request) {
  const std::string& origin = request.url.origin;
  switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
    case CURLE_OPERATION_TIMEDOUT:
      return NetworkError::passing(
          fmt::format("{} was silent for {}", origin, format_duration(request.timeout_seconds)));
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return NetworkError::lasting(
          fmt::format("the certificate of {} cannot be verified (SSL_CERT_FILE chooses the CA bundle): {}",
                      origin, curl_easy_strerror(code)));
    default:
      return NetworkError::passing(fmt::format("{}: {}", origin, curl_easy_strerror(code)));
  }
}

// One handle serves all requests, so that connections are reused.
class CurlClient final : public HttpClient {
 public:
  explicit CurlClient(const HubSettings& settings) : handle_(curl_easy_init(), curl_easy_cleanup) {
    if (!handle_) throw RunError("libcurl failed to start; check its installation");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "peftrun");
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_READFUNCTION, &on_read);
    set(CURLOPT_SEEKFUNCTION, &on_seek);
    set(CURLOPT_UPLOAD_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
    set(CURLOPT_QUICK_EXIT, 1L);  // After a timeout, do not wait for a name look-up that hangs.
#endif
    if (!settings.ca_bundle.empty()) {
      for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO})
        set(option, settings.ca_bundle.c_str());
    }
    if (!settings.ca_folder.empty()) {
      for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH})
        set(option, settings.ca_folder.c_str());
    }
  }

  Response send(const Request& request, const BodySink& sink) override {
    Exchange exchange{handle_.get(), request, sink};
    const HeaderList headers = header_list(request.headers);
    set(CURLOPT_URL, request.url.text().c_str());
    set(CURLOPT_PROXY, proxy_for(request.url).c_str());
    set(CURLOPT_HTTPGET, 1L);  // Undoes the last request's method.
    set(CURLOPT_CUSTOMREQUEST, request.method == Method::kPost ? "POST" : nullptr);
    if (request.method == Method::kHead) set(CURLOPT_NOBODY, 1L);
    if (request.method == Method::kPost || request.method == Method::kPut) {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size));
    }
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(1000 * std::min(request.timeout_seconds, 3600.0)));
    for (const CURLoption context :
         {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA, CURLOPT_READDATA, CURLOPT_SEEKDATA}) {
      set(context, &exchange);
    }

    const CURLcode code = curl_easy_perform(handle_.get());
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    if (code != CURLE_OK) throw describe(code, request);
    Response response = response_of(handle_.get());
    response.complaint = std::move(exchange.complaint);
    return response;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(handle_.get(), option, value);
    if (code != CURLE_OK) {
      throw RunError("libcurl refused its option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
    }
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
};

}  // namespace

std::unique_ptr<HttpClient> open_http_client(const HubSettings& settings) {
  return std::make_unique<CurlClient>(settings);
}

}  // namespace peftrun::hub
