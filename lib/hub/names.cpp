#include "hub/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <random>

namespace peftrun::hub {
namespace {

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// "--" is barred because it stands for "/" in the cache's folder names.
bool is_id_part(std::string_view part) {
  const auto allowed = [](char letter) { return is_word_letter(letter) || letter == '-' || letter == '.'; };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) &&
         is_word_letter(part.front()) && is_word_letter(part.back()) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

bool is_repo_id(std::string_view text) {
  if (text.ends_with(".git")) return false;
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return is_id_part(text);
  return is_id_part(text.substr(0, slash)) && is_id_part(text.substr(slash + 1));
}

bool is_commit(std::string_view text) { return (text.size() == 40 || text.size() == 64) && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

bool is_inner_path(std::string_view text) {
  const auto barred = [](unsigned char letter) { return std::iscntrl(letter) != 0 || letter == '\\'; };
  if (std::ranges::any_of(text, barred)) return false;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find('/', start) - start);
    if (part.empty() || part == "." || part == "..") return false;
    start += part.size() + 1;
  }
  return true;
}

std::optional<std::string> blob_name_of(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.front() == '"' && etag.back() == '"') etag = etag.substr(1, etag.size() - 2);
  const auto allowed = [](char letter) { return is_word_letter(letter) || letter == '-'; };
  if (etag.empty() || etag.size() > 128 || !std::ranges::all_of(etag, allowed)) return std::nullopt;
  return std::string(etag);
}

std::string with_unique_suffix(std::string_view path, std::string_view extension) {
  return fmt::format("{}.{:08x}.{}", path, std::random_device()(), extension);
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  const std::string plain = fmt::format("-.~{}", kept);
  std::string encoded;
  for (const char letter : text) {
    const bool stays = is_word_letter(letter) || plain.find(letter) != std::string::npos;
    encoded += stays ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return encoded;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

}  // namespace peftrun::hub
