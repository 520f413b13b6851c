#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/files/files.hpp"

// FOLDER/KEY.tokens holds one source's TokenRecords end to end, then the key and a CRC-32 of the records.
namespace peftrun {

// A mapped token file. Its pages are shared by a host's ranks, and the kernel may drop them at any time.
struct TokenFile {
  fs::path path;
  std::shared_ptr<const void> mapping;
  std::string_view records;

  // Nothing if it is absent or damaged. A damaged one is reported, and removed where that is allowed.
  static std::optional<TokenFile> find(const fs::path& folder, const std::string& key);

  // For a file that another rank has just checked. Throws RunError.
  static TokenFile map(const fs::path& path);
};

// Writes under a name of its own, which it removes again, so any number of jobs may write one key at once.
// Throws RunError or fs::filesystem_error.
class TokenFileWriter {
 public:
  TokenFileWriter(fs::path folder, std::string key);
  TokenFileWriter(const TokenFileWriter&) = delete;
  TokenFileWriter& operator=(const TokenFileWriter&) = delete;
  ~TokenFileWriter();

  void append(std::string_view records);

  // Gives the file its name and reads it back. If another job was first, the result is that one's file.
  TokenFile finish();

 private:
  fs::path folder_;
  std::string key_;
  fs::path temporary_;
  Descriptor descriptor_;
  uint64_t checksum_ = 0;
};

}  // namespace peftrun
