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
    exchange.silence.restart();
    return count;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

// Called about once a second while nothing arrives. A result other than zero ends the transfer.
int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  const auto& exchange = *static_cast<Exchange*>(context);
  return exchange.silence.seconds() > exchange.request.timeout_seconds ? 1 : 0;
}

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

HeaderList header_list(const std::vector<std::string>& headers) {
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
    set(request.method == Method::kHead ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(1000 * std::min(request.timeout_seconds, 3600.0)));
    for (const CURLoption context : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
      set(context, &exchange);
    }

    const CURLcode code = curl_easy_perform(handle_.get());
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    if (code != CURLE_OK) throw describe(code, request);
    return response_of(handle_.get());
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
