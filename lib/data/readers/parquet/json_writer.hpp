#pragma once

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <string>

#include "data/readers/parquet/status.hpp"

namespace peftrun {

// Writes Arrow's values as JSON.
class JsonWriter {
 public:
  std::string json;
  size_t max_bytes = 0;

  void text(std::string_view bytes) {
    check_room(bytes.size());
    if (!is_utf8(bytes)) throw std::runtime_error("it is not UTF-8");
    json += '"';
    for (const char byte : bytes) {
      const auto code = static_cast<unsigned char>(byte);
      if (byte == '\n') {
        json += "\\n";
        continue;
      }
      if (code < 0x20) {
        json += code < 0x10 ? "\\u000" : "\\u001";
        json += "0123456789abcdef"[code % 16];
        continue;
      }
      if (byte == '"' || byte == '\\') json += '\\';
      json += byte;
    }
    json += '"';
    check_room(0);
  }

  void key(std::string_view name) {
    if (json.back() != '{') json += ',';
    text(name);
    json += ':';
  }

  void value(const arrow::Array& array, int64_t i) {
    using enum arrow::Type::type;
    check_room(0);
    if (array.IsNull(i)) return raw("null");
    switch (array.type_id()) {
      case BOOL:
        return raw(as<arrow::BooleanArray>(array).Value(i) ? "true" : "false");
      case INT32:
        return raw(std::to_string(as<arrow::Int32Array>(array).Value(i)));
      case INT64:
        return raw(std::to_string(as<arrow::Int64Array>(array).Value(i)));
      case FLOAT:
        return real(as<arrow::FloatArray>(array).Value(i));
      case DOUBLE:
        return real(as<arrow::DoubleArray>(array).Value(i));
      case STRING:
        return text(as<arrow::StringArray>(array).GetView(i));
      case LARGE_STRING:
        return text(as<arrow::LargeStringArray>(array).GetView(i));
      case STRING_VIEW:
        return text(as<arrow::StringViewArray>(array).GetView(i));
      case BINARY:
        return bytes(as<arrow::BinaryArray>(array).GetView(i));
      case LARGE_BINARY:
        return bytes(as<arrow::LargeBinaryArray>(array).GetView(i));
      case BINARY_VIEW:
        return bytes(as<arrow::BinaryViewArray>(array).GetView(i));
      case FIXED_SIZE_BINARY:
        return bytes(as<arrow::FixedSizeBinaryArray>(array).GetView(i));
      case LIST:
        return list(as<arrow::ListArray>(array), i);
      case LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), i);
      case FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), i);
      case STRUCT:
        return object(as<arrow::StructArray>(array), i);
      case MAP:
        return map(as<arrow::MapArray>(array), i);
      case EXTENSION:
        return extension(as<arrow::ExtensionArray>(array), i);
      case DICTIONARY:
        return value(*as<arrow::DictionaryArray>(array).dictionary(),
                     as<arrow::DictionaryArray>(array).GetValueIndex(i));
      default:
        return arrow::is_integer(array.type_id()) ? raw(spell(array, i)) : text(spell(array, i));
    }
  }

 private:
  template <typename T>
  static const T& as(const arrow::Array& array) {
    return static_cast<const T&>(array);
  }

  static bool is_utf8(std::string_view bytes) {
    return arrow::util::ValidateUTF8(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes));
  }

  static std::string spell(const arrow::Array& array, int64_t i) {
    return checked(array.GetScalar(i))->ToString();
  }

  void check_room(size_t bytes) const {
    if (json.size() + bytes <= max_bytes) return;
    throw std::length_error("the row is longer than the limit of " + std::to_string(max_bytes >> 20U) +
                            " MiB; split it");
  }

  void raw(std::string_view spelling) {
    check_room(spelling.size());
    json += spelling;
  }

  // Old writers do not mark their text as such. Other bytes become an object, which no field takes as text.
  void bytes(std::string_view content) { is_utf8(content) ? text(content) : raw("{}"); }

  // As Python spells it. pandas marks a missing number as NaN.
  template <typename T>
  void real(T number) {
    if (!std::isfinite(number)) return raw("null");
    std::array<char, 32> digits{};
    const std::string_view spelling(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    raw(spelling);
    if (spelling.find_first_of(".e") == std::string_view::npos) raw(".0");
  }

  template <typename Lists>
  void list(const Lists& lists, int64_t i) {
    json += '[';
    for (int64_t j = 0; j < lists.value_length(i); ++j) {
      if (j > 0) json += ',';
      value(*lists.values(), lists.value_offset(i) + j);
    }
    json += ']';
  }

  // A column's structs all have the same members, so a null is one that this row never had. Left in, it would
  // reach a chat template as a tool call or an argument.
  void object(const arrow::StructArray& structs, int64_t i) {
    json += '{';
    for (int member = 0; member < structs.num_fields(); ++member) {
      if (structs.field(member)->IsNull(i)) continue;
      key(structs.type()->field(member)->name());
      value(*structs.field(member), i);
    }
    json += '}';
  }

  void map(const arrow::MapArray& maps, int64_t i) {
    json += '{';
    for (int64_t j = maps.value_offset(i); j < maps.value_offset(i) + maps.value_length(i); ++j) {
      key(spell(*maps.keys(), j));
      value(*maps.items(), j);
    }
    json += '}';
  }

  void extension(const arrow::ExtensionArray& array, int64_t i) {
    if (array.extension_type()->extension_name() == "arrow.json") return raw(spell(*array.storage(), i));
    value(*array.storage(), i);
  }
};

}  // namespace peftrun
