#include "report/trackers/event_format.hpp"

#include <bit>
#include <string_view>

namespace peftrun {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
constexpr unsigned kEventWallTime = 1, kEventStep = 2, kEventFileVersion = 3, kEventSummary = 5,
                   kEventSessionLog = 7;
constexpr unsigned kSummaryValue = 1, kValueTag = 1, kValueSimple = 2, kValueTensor = 8, kValueMetadata = 9;
constexpr unsigned kMetadataPlugin = 1, kPluginName = 1;
constexpr unsigned kTensorType = 1, kTensorStrings = 8,
                   kTypeString = 7;  // From tensor.proto and types.proto.
constexpr unsigned kSessionStatus = 1, kStatusStart = 1;

template <typename Value>
std::string little_endian(Value value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

// A field starts with its number, above three bits that give its layout.
std::string whole_field(unsigned number, uint64_t value) { return varint(number << 3U) + varint(value); }
std::string double_field(unsigned number, double value) {
  return varint(number << 3U | 1U) + little_endian(value);
}
std::string float_field(unsigned number, float value) {
  return varint(number << 3U | 5U) + little_endian(value);
}
std::string bytes_field(unsigned number, const std::string& bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + bytes;
}

// CRC-32C, rotated and offset as TFRecord stores it.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82f63b78U);
  }
  return little_endian<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string event(double time, const std::string& fields) {
  const std::string message = double_field(kEventWallTime, time) + fields;
  const std::string length = little_endian<uint64_t>(message.size());
  return length + checksum(length) + message + checksum(message);
}

}  // namespace

// A session's start tells a TensorBoard that is watching to drop what it read from an earlier file.
std::string event_file_start(double time) {
  return event(time, bytes_field(kEventFileVersion, "brain.Event:2")) +
         event(time, bytes_field(kEventSessionLog, whole_field(kSessionStatus, kStatusStart)));
}

std::string scalar_event(double time, int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += bytes_field(
        kSummaryValue, bytes_field(kValueTag, tag) + float_field(kValueSimple, static_cast<float>(value)));
  }
  return event(time, whole_field(kEventStep, step) + bytes_field(kEventSummary, summary));
}

std::string text_event(double time, int64_t step, const std::string& tag, const std::string& markdown) {
  const std::string value =
      bytes_field(kValueTag, tag) +
      bytes_field(kValueMetadata, bytes_field(kMetadataPlugin, bytes_field(kPluginName, "text"))) +
      bytes_field(kValueTensor,
                  whole_field(kTensorType, kTypeString) + bytes_field(kTensorStrings, markdown));
  return event(time,
               whole_field(kEventStep, step) + bytes_field(kEventSummary, bytes_field(kSummaryValue, value)));
}

}  // namespace peftrun
