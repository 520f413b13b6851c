#include "data/parquet/parquet_file.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/properties.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace peftrun {
namespace {

constexpr int64_t kBatchRows = 256;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Writes values as JSON.
class JsonWriter {
 public:
  std::string json;

  void text(std::string_view bytes) {
    if (!arrow::util::ValidateUTF8(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes)))
      throw std::runtime_error("it is not UTF-8");
    json += '"';
    for (const char byte : bytes) {
      const auto code = static_cast<unsigned char>(byte);
      if (code < 0x20) {
        json += code < 0x10 ? "\\u000" : "\\u001";
        json += "0123456789abcdef"[code % 16];
        continue;
      }
      if (byte == '"' || byte == '\\') json += '\\';
      json += byte;
    }
    json += '"';
  }

  void key(std::string_view name) {
    if (json.back() != '{') json += ',';
    text(name);
    json += ':';
  }

  void value(const arrow::Array& array, int64_t i) {
    using enum arrow::Type::type;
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

  static std::string spell(const arrow::Array& array, int64_t i) {
    return checked(array.GetScalar(i))->ToString();
  }

  void raw(std::string_view spelling) { json += spelling; }

  // Old writers do not mark their text as such. Other bytes become an object, which no field takes as text.
  void bytes(std::string_view content) {
    const size_t start = json.size();
    try {
      text(content);
    } catch (const std::runtime_error&) {
      json.resize(start);
      raw("{}");
    }
  }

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

// The `datasets` library keeps an image or a sound as a struct of its bytes and its path.
bool is_media(const parquet::arrow::SchemaField& node) {
  return std::ranges::any_of(node.children, [](const parquet::arrow::SchemaField& child) {
    return (child.field->name() == "bytes" && child.is_leaf()) || is_media(child);
  });
}

void add_leaves(const parquet::arrow::SchemaField& node, std::vector<int>& leaves) {
  if (node.is_leaf()) leaves.push_back(node.column_index);
  for (const parquet::arrow::SchemaField& child : node.children) add_leaves(child, leaves);
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(const char* path) {
    // Pages are read as they are needed, since a row group may be the whole file.
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(checked(arrow::io::ReadableFile::Open(path)), pages));
    file_ = checked(builder.properties(batches)->Build());
    metadata_ = file_->parquet_reader()->metadata();
    for (const parquet::arrow::SchemaField& column : file_->manifest().schema_fields) {
      if (is_media(column)) {
        unread_.push_back(column.field->name());
      } else {
        add_leaves(column, leaves_);
      }
    }
  }

  int64_t rows() const override { return metadata_->num_rows(); }

  std::string read(int64_t index) override {
    seek(index);
    JsonWriter writer{"{"};
    for (int column = 0; column < batch_->num_columns(); ++column) {
      try {
        writer.key(batch_->column_name(column));
        writer.value(*batch_->column(column), index - batch_end_ + batch_->num_rows());
      } catch (const std::runtime_error& error) {
        throw std::runtime_error("field '" + batch_->column_name(column) + "': " + error.what());
      }
    }
    for (const std::string& name : unread_) {
      writer.key(name);
      writer.json += R"({"bytes":null,"path":null})";
    }
    return writer.json + "}";
  }

 private:
  // A row group with no row that is asked for is never decoded.
  void seek(int64_t index) {
    if (index >= group_end_) {
      while (index >= group_end_) {
        batch_end_ = group_end_;
        group_end_ += metadata_->RowGroup(++group_)->num_rows();
      }
      batches_ = checked(file_->GetRecordBatchReader({group_}, leaves_));
    }
    while (index >= batch_end_) {
      batch_ = checked(batches_->Next());
      if (!batch_) throw std::runtime_error("it has fewer rows than its footer says");
      batch_end_ += batch_->num_rows();
    }
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> leaves_;
  std::vector<std::string> unread_;
  int group_ = -1;
  int64_t group_end_ = 0;
  int64_t batch_end_ = 0;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
};

}  // namespace

extern "C" ParquetFile* peftrun_open_parquet(const char* path) {
  arrow::util::InitializeUTF8();
  return new ArrowFile(path);
}

}  // namespace peftrun
