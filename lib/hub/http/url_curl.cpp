#include <curl/curl.h>

#include <initializer_list>
#include <memory>
#include <new>

#include "core/strings.hpp"
#include "hub/http/url.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

// Empty if the address has none. `mark` is put before one that it has.
std::string part_of(CURLU* url, CURLUPart part, const char* mark = "") {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return {};
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return std::string(mark) + text;
}

// The first reference is absolute, and each later one may be relative to the one before.
std::optional<Url> resolve_references(std::initializer_list<std::string_view> references) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (!url) throw std::bad_alloc();
  for (const std::string_view reference : references) {
    // Servers put raw spaces and UTF-8 in Location headers. CURLU_URLENCODE would also respell the escapes of
    // an absolute address, such as a signed one. Those of a relative one become upper case either way.
    const std::string encoded = percent_encode(reference, "%!#$&'()*+,/:;=?@[]");
    if (encoded.empty() ||
        curl_url_set(url.get(), CURLUPART_URL, encoded.c_str(), CURLU_DISALLOW_USER) != CURLUE_OK)
      return std::nullopt;
  }
  const std::string scheme = part_of(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return Url{.origin = scheme + lower_case(part_of(url.get(), CURLUPART_HOST, "://")) +
                       part_of(url.get(), CURLUPART_PORT, ":"),
             .path = part_of(url.get(), CURLUPART_PATH),
             .query = part_of(url.get(), CURLUPART_QUERY, "?")};
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) { return resolve_references({text}); }

std::optional<Url> Url::follow(std::string_view location) const {
  return resolve_references({text(), location});
}

}  // namespace peftrun::hub
