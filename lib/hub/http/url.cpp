#include "hub/http/url.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_host(std::string_view host) {
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    return host.find_first_not_of("0123456789abcdef:.", 1) == host.size() - 1;
  }
  return !host.empty() && host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == kNowhere;
}

std::optional<std::string> origin_of(const std::string& scheme, const std::string& authority) {
  if (scheme != "http" && scheme != "https") return std::nullopt;
  const int64_t default_port = scheme == "http" ? 80 : 443;
  const size_t colon = authority.ends_with(']') ? kNowhere : authority.rfind(':');
  const std::string host = authority.substr(0, colon);
  const auto port = colon == kNowhere ? default_port : parse_count(authority.substr(colon + 1));
  if (!is_host(host) || !port || *port > 65535) return std::nullopt;
  if (*port == default_port) return fmt::format("{}://{}", scheme, host);
  return fmt::format("{}://{}:{}", scheme, host, *port);
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  // Servers put raw spaces and UTF-8 in Location headers.
  const std::string encoded = percent_encode(text.substr(0, text.find('#')), "%!$&'()*+,/:;=?@[]");
  const size_t scheme_end = encoded.find("://");
  if (scheme_end == kNowhere) return std::nullopt;
  const size_t host_start = scheme_end + 3;
  const size_t path_start = std::min(encoded.find_first_of("/?", host_start), encoded.size());
  const size_t query_start = std::min(encoded.find('?', path_start), encoded.size());

  const auto origin = origin_of(lower_case(encoded.substr(0, scheme_end)),
                                lower_case(encoded.substr(host_start, path_start - host_start)));
  if (!origin) return std::nullopt;
  const std::string path = encoded.substr(path_start, query_start - path_start);
  return Url{*origin, path.empty() ? "/" : path, encoded.substr(query_start)};
}

std::optional<Url> Url::follow(std::string_view location) const {
  if (location.empty()) return std::nullopt;
  const std::string reference(location);
  const size_t mark = reference.find_first_of(":/?#");
  if (mark != kNowhere && reference[mark] == ':') return parse(reference);
  if (reference.starts_with("//")) return parse(origin.substr(0, origin.find('/')) + reference);
  if (reference.starts_with('/')) return parse(origin + reference);
  if (reference.starts_with('?')) return parse(origin + path + reference);
  // libcurl removes any "." and ".." segments.
  return parse(origin + path.substr(0, path.rfind('/') + 1) + reference);
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._~").find(letter) != kNowhere;
    if (plain || kept.find(letter) != kNowhere) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

}  // namespace peftrun::hub
