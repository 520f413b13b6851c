#include "data/cache/token_record.hpp"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "core/error.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// It is followed by a note, padded to whole int32s, then the ids and the labels. The note is the caution, and
// behind a zero byte any report of the fields.
struct Head {
  int64_t line;
  int64_t item;
  int32_t file;
  int32_t tokens;
  int32_t rejected_start;
  Fate fate;
  uint8_t is_same_row : 1;
  uint8_t feedback : 7;
  uint16_t note_bytes;

  size_t ids_offset() const { return sizeof(Head) + round_up(note_bytes, sizeof(int32_t)); }
  size_t size() const { return ids_offset() + 2 * sizeof(int32_t) * static_cast<uint32_t>(tokens); }
};
static_assert(std::has_unique_object_representations_v<Head>, "padding would make equal records differ");

Head head_of(std::string_view bytes) {
  Head head{};
  const size_t copied = bytes.copy(reinterpret_cast<char*>(&head), sizeof head);
  ensure(copied == sizeof head && head.size() <= bytes.size(), "a token record is whole");
  return head;
}

void append(std::string& bytes, std::span<const int32_t> values) {
  if (!values.empty()) bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

std::string TokenRecord::serialize() const {
  std::string note(caution);
  if (!fields.empty()) note.append(1, '\0').append(fields);
  note.resize(std::min<size_t>(note.size(), std::numeric_limits<uint16_t>::max()));
  const Head head{line,
                  item,
                  file,
                  static_cast<int32_t>(example.tokens()),
                  static_cast<int32_t>(example.rejected_start),
                  fate,
                  static_cast<uint8_t>(is_same_row),
                  static_cast<uint8_t>(example.feedback),
                  static_cast<uint16_t>(note.size())};
  std::string bytes;
  bytes.reserve(head.size());
  bytes.append(reinterpret_cast<const char*>(&head), sizeof head).append(note).resize(head.ids_offset());
  append(bytes, example.input_ids);
  append(bytes, example.labels);
  return bytes;
}

size_t TokenRecord::size_at(std::string_view bytes) { return head_of(bytes).size(); }

size_t TokenRecord::row_size_at(std::string_view bytes) {
  size_t size = size_at(bytes);
  while (size < bytes.size() && head_of(bytes.substr(size)).is_same_row != 0)
    size += size_at(bytes.substr(size));
  return size;
}

TokenRecord TokenRecord::at(std::string_view bytes) {
  const Head head = head_of(bytes);
  const std::span ids(reinterpret_cast<const int32_t*>(bytes.data() + head.ids_offset()), head.tokens);
  const std::string_view note = bytes.substr(sizeof head, head.note_bytes);
  const std::string_view caution = note.substr(0, note.find('\0'));
  return {head.file,
          head.line,
          head.item,
          head.fate,
          head.is_same_row != 0,
          caution,
          note.substr(std::min(caution.size() + 1, note.size())),
          {ids,
           {ids.data() + ids.size(), ids.size()},
           head.rejected_start,
           static_cast<Feedback>(head.feedback)}};
}

}  // namespace peftrun
