#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The interface of libpeftrun_parquet.so. Arrow brings over a hundred shared libraries with it, so only a job
// that reads Parquet loads it. The module uses nothing else of peftrun, and throws std::runtime_error, or
// std::length_error, with the limit and a remedy, for a file that is past a limit.
namespace peftrun {

class ParquetFile {
 public:
  virtual ~ParquetFile() = default;

  virtual int64_t rows() const = 0;

  // A row as a JSON object. Each call's index must be above the last one's.
  virtual std::string read(int64_t index) = 0;
};

struct ParquetRequest {
  std::string path;
  std::vector<std::string> columns;  // Empty for all.
  int64_t max_row_bytes = 0;
};

// The caller owns the result.
extern "C" ParquetFile* peftrun_open_parquet(const ParquetRequest& request);

}  // namespace peftrun
