#include "core/encodings.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>

#include "core/error.hpp"

namespace peftrun {

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string git_blob_id(std::string_view content) {
  const std::string object = fmt::format("blob {}{}{}", content.size(), '\0', content);
  std::array<unsigned char, 20> digest{};
  ensure(EVP_Digest(object.data(), object.size(), digest.data(), nullptr, EVP_sha1(), nullptr) == 1,
         "OpenSSL has SHA-1");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace peftrun
