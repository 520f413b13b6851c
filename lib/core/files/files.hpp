#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace peftrun {

namespace fs = std::filesystem;

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();
  int get() const { return number_; }

 private:
  int number_;
};

// A user's file, read by position. Throws InputError if it is missing, unreadable, a folder or a Git LFS
// pointer.
class InputFile {
 public:
  explicit InputFile(fs::path path);
  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  void read(int64_t offset, void* destination, int64_t bytes) const;
  std::string read(int64_t offset, int64_t bytes) const;

 private:
  fs::path path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

// Unlike fs::exists, true for a link that leads nowhere, so that reading it reports the broken link.
inline bool has_entry(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

std::string read_file(const fs::path& path);

// The file's text as TextDecoder reads it, without the byte order mark.
std::string read_text_file(const fs::path& path);

// A file that is written, synced and read back under a temporary name. It appears at its path only on
// commit(), and is removed if that never comes. Throws RunError.
class StagedFile {
 public:
  StagedFile(fs::path path, std::span<const std::string_view> pieces);
  StagedFile(fs::path path, std::string_view content) : StagedFile(std::move(path), {&content, 1}) {}
  StagedFile(StagedFile&& other) noexcept
      : path_(std::move(other.path_)), temporary_(std::exchange(other.temporary_, {})) {}
  StagedFile& operator=(StagedFile&&) = delete;
  ~StagedFile();

  const fs::path& temporary_path() const { return temporary_; }
  void commit();

 private:
  fs::path path_;
  fs::path temporary_;
};

// Removes the temporary files that killed processes left in a folder. No other process may be writing there.
void remove_abandoned_stages(const fs::path& folder);

// Writes all of `bytes` at `offset`, or else at the descriptor's position. Throws RunError, naming `path`.
void write_all(const Descriptor& descriptor, std::string_view bytes, const fs::path& path,
               std::optional<int64_t> offset = std::nullopt);

// Throws RunError with what errno says.
[[noreturn]] void fail_to_write(const fs::path& path);

// What errno means, in words.
std::string last_system_error();

}  // namespace peftrun
