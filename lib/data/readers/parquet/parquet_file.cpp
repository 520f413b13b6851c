#include "data/readers/parquet/parquet_file.hpp"

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/properties.h>

#include <algorithm>
#include <stdexcept>

#include "data/readers/parquet/json_writer.hpp"

namespace peftrun {
namespace {

constexpr int64_t kBatchRows = 256;
// A dictionary or a run lets a few bytes stand for any number. Text shrinks about 4 times, and token ids that
// are mostly padding about 300 times.
constexpr int64_t kMaxExpansion = 500;
constexpr int64_t kAlwaysUnpackedBytes = int64_t{64} << 20;
constexpr int64_t kLeastRowBytes = 64;  // About what any row costs in memory later.
// Some writers put a whole file into one page, which is then held packed, unpacked and decoded.
constexpr int64_t kMaxHeldPerFileByte = 32;
constexpr int64_t kAlwaysHeldBytes = int64_t{256} << 20;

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

// About what the values take once dictionaries are looked up and each struct has its members' names.
int64_t unpacked_bytes(const std::shared_ptr<arrow::ArrayData>& data) {
  int64_t bytes = data->length;
  for (const std::shared_ptr<arrow::Buffer>& buffer : data->buffers) bytes += buffer ? buffer->size() : 0;
  for (int i = 0; i < std::ssize(data->child_data); ++i) {
    bytes += unpacked_bytes(data->child_data[i]);
    if (data->type->id() == arrow::Type::STRUCT)
      bytes += data->length * std::ssize(data->type->field(i)->name());
  }
  if (data->type->id() != arrow::Type::DICTIONARY) return bytes;
  const arrow::DictionaryArray array(data);
  const auto add_lengths = [&](const auto* values) {
    for (int64_t i = 0; values != nullptr && i < array.length(); ++i)
      bytes += array.IsValid(i) ? values->value_length(array.GetValueIndex(i)) : 0;
  };
  add_lengths(dynamic_cast<const arrow::BinaryArray*>(array.dictionary().get()));
  add_lengths(dynamic_cast<const arrow::LargeBinaryArray*>(array.dictionary().get()));
  return bytes;
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(ParquetRequest request)
      : request_(std::move(request)),
        input_(checked(arrow::io::ReadableFile::Open(request_.path))),
        size_(checked(input_->GetSize())),
        max_unpacked_(std::max(kAlwaysUnpackedBytes, kMaxExpansion * size_)),
        max_held_(kAlwaysHeldBytes + kMaxHeldPerFileByte * size_) {
    // Pages are read as they are needed, since a row group may be the whole file.
    parquet::ReaderProperties pages(&pool_);
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    // The footer's lists are allocated by their stated lengths.
    pages.set_thrift_container_size_limit(
        static_cast<int32_t>(std::min<int64_t>(size_, pages.thrift_container_size_limit())));
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(input_, pages));
    file_ = checked(builder.properties(batches)->memory_pool(&pool_)->Build());
    metadata_ = file_->parquet_reader()->metadata();
    choose_columns();
    count_rows();
  }

  int64_t rows() const override { return rows_; }

  std::string read(int64_t index) override {
    seek(index);
    if (!is_measured_ && is_on_course_past_limit()) measure();
    JsonWriter writer{"{", static_cast<size_t>(request_.max_row_bytes)};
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
    return std::move(writer.json) + "}";
  }

 private:
  void choose_columns() {
    const std::vector<std::string>& wanted = request_.columns;
    for (const parquet::arrow::SchemaField& column : file_->manifest().schema_fields) {
      if (!wanted.empty() && std::ranges::count(wanted, column.field->name()) == 0) continue;
      if (is_media(column)) {
        unread_.push_back(column.field->name());
      } else {
        add_leaves(column, leaves_);
      }
    }
  }

  // Some writers leave the footer's own count at 0, so the row groups' counts are added up, as pyarrow does.
  void count_rows() {
    int64_t room = max_unpacked_;
    const auto claim = [&](int64_t count, int64_t bytes_each) {
      if (count < 0) throw std::runtime_error("its footer has a count below 0");
      if (count > room / bytes_each) refuse_expansion();
      room -= count * bytes_each;
    };
    for (int i = 0; i < metadata_->num_row_groups(); ++i) {
      const std::unique_ptr<parquet::RowGroupMetaData> group = metadata_->RowGroup(i);
      claim(group->num_rows(), kLeastRowBytes);
      rows_ += group->num_rows();
      for (const int leaf : leaves_) {
        const std::unique_ptr<parquet::ColumnChunkMetaData> chunk = group->ColumnChunk(leaf);
        claim(std::max(chunk->num_values(), chunk->total_uncompressed_size()), 1);
        const bool is_list = metadata_->schema()->Column(leaf)->max_repetition_level() > 0;
        if (is_list ? chunk->num_values() >= group->num_rows() : chunk->num_values() == group->num_rows())
          continue;
        throw std::runtime_error("its footer gives row group " + std::to_string(i + 1) + " " +
                                 std::to_string(group->num_rows()) + " rows, but a column of it " +
                                 std::to_string(chunk->num_values()) + " values");
      }
    }
  }

  bool is_on_course_past_limit() const {
    return static_cast<double>(decoded_bytes_) * static_cast<double>(rows_) >
           static_cast<double>(max_unpacked_) * static_cast<double>(decoded_rows_);
  }

  // The footer does not say what dictionaries and shared prefixes unpack to. Decoding ahead alone does, and
  // is hundreds of times faster than tokenizing.
  void measure() {
    ArrowFile ahead(request_);
    is_measured_ = true;
    ahead.read_singly(reads_singly_);
    while (ahead.batch_end_ < rows_) ahead.seek(ahead.batch_end_);
  }

  void read_singly(bool singly) {
    reads_singly_ = singly;
    file_->set_batch_size(singly ? 1 : kBatchRows);
  }

  // Rows that do not fit in memory together may well do so one at a time.
  void seek(int64_t index) {
    try {
      decode_up_to(index);
    } catch (const std::bad_alloc&) {
      if (reads_singly_) {
        throw std::length_error("a row or a page takes more than the limit of " +
                                std::to_string(max_held_ >> 20) +
                                " MiB to unpack; split the row, or write the file with smaller pages");
      }
      read_singly(true);
      batches_.reset();
      seek(index);
    }
  }

  // A row group with no row that is asked for is never decoded.
  void decode_up_to(int64_t index) {
    while (index >= group_end_) {
      group_start_ = group_end_;
      group_end_ += metadata_->RowGroup(++group_)->num_rows();
      batches_.reset();
    }
    if (!batches_) {
      batch_.reset();
      batch_end_ = group_start_;
      batches_ = checked(file_->GetRecordBatchReader({group_}, leaves_));
    }
    while (index >= batch_end_) {
      batch_.reset();
      batch_ = checked(batches_->Next());
      if (!batch_) throw std::runtime_error("it has fewer rows than its footer says");
      batch_end_ += batch_->num_rows();
      if (batch_end_ > counted_end_) count_batch();
    }
  }

  void count_batch() {
    counted_end_ = batch_end_;
    decoded_rows_ += batch_->num_rows();
    decoded_bytes_ += unpacked_bytes(checked(batch_->ToStructArray())->data());
    if (decoded_bytes_ > max_unpacked_) refuse_expansion();
  }

  [[noreturn]] static void refuse_expansion() {
    throw std::length_error("it unpacks to more than " + std::to_string(kMaxExpansion) +
                            " times its size; if that is right, save its rows as JSON Lines");
  }

  ParquetRequest request_;
  std::shared_ptr<arrow::io::ReadableFile> input_;
  int64_t size_;
  int64_t max_unpacked_;
  int64_t max_held_;
  // Arrow allocates whatever a page or a run asks for. The proxy counts this file's bytes apart from others'.
  arrow::ProxyMemoryPool counted_{arrow::system_memory_pool()};
  arrow::CappedMemoryPool pool_{&counted_, max_held_};
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> leaves_;
  std::vector<std::string> unread_;
  int64_t rows_ = 0;

  int group_ = -1;
  int64_t group_start_ = 0;
  int64_t group_end_ = 0;
  int64_t batch_end_ = 0;
  bool reads_singly_ = false;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;

  int64_t counted_end_ = 0;  // Rows that are decoded a second time do not count again.
  int64_t decoded_rows_ = 0;
  int64_t decoded_bytes_ = 0;
  bool is_measured_ = false;
};

}  // namespace

extern "C" ParquetFile* peftrun_open_parquet(const ParquetRequest& request) {
  arrow::util::InitializeUTF8();
  return new ArrowFile(request);
}

}  // namespace peftrun
