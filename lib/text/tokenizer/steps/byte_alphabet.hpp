#pragma once

#include <array>
#include <cstdint>
#include <optional>

// A byte-level vocabulary spells each byte as a visible character. Bytes that are visible in Latin-1 stand
// for themselves, and the other 68 take the characters from U+0100 on, in order.
namespace peftrun::text {

constexpr std::array<char32_t, 256> kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : stand_in++;
  }
  return characters;
}();

inline std::optional<char> byte_of_character(char32_t code) {
  static constexpr auto kBytes = [] {
    std::array<std::optional<char>, 0x100 + 68> bytes{};
    for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = static_cast<char>(byte);
    return bytes;
  }();
  return code < kBytes.size() ? kBytes[code] : std::nullopt;
}

}  // namespace peftrun::text
