#include "core/files/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.hpp"
#include "core/files/folders.hpp"
#include "core/files/small_file.hpp"
#include "core/text_decoder.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr std::string_view kStageExtension = ".peftrun-partial";

bool holds_exactly(const fs::path& path, std::span<const std::string_view> pieces) {
  const InputFile file(path);
  int64_t offset = 0;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const std::string_view chunk = rest.substr(0, 4 * kMiB);
      if (offset + std::ssize(chunk) > file.size() || file.read(offset, std::ssize(chunk)) != chunk)
        return false;
      offset += std::ssize(chunk);
      rest.remove_prefix(chunk.size());
    }
  }
  return offset == file.size();
}

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

void fail_to_write(const fs::path& path) {
  throw RunError("{}: cannot write it: {}; check the folder's free space and permissions", path.string(),
                 last_system_error());
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// O_NONBLOCK keeps a named pipe from blocking the open; it has no effect on a regular file.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_.get() < 0 || ::fstat(descriptor_.get(), &status) != 0) {
    throw InputError("{}: cannot open it: {}; check the path and its permissions", path_.string(),
                     last_system_error());
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError("{}: it is a {}; give a regular file", path_.string(),
                     S_ISDIR(status.st_mode) ? "folder" : "pipe or a device");
  }
  size_ = status.st_size;
  if (size_ < 1024 && read(0, size_).starts_with("version https://git-lfs.github.com/spec/")) {
    throw InputError("{}: it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
                     path_.string());
  }
}

void InputFile::read(int64_t offset, void* destination, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_.get(), static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw RunError("{}: cannot read it: {}", path_.string(), last_system_error());
    if (count == 0) {
      throw InputError("{}: it ends at byte {}, before byte {}; it was cut off, so fetch it again",
                       path_.string(), offset + done, offset + bytes);
    }
    done += count;
  }
}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string content(bytes, '\0');
  read(offset, content.data(), bytes);
  return content;
}

std::string read_file(const fs::path& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

std::string read_text_file(const fs::path& path) {
  std::string bytes = read_small_file(path);
  TextDecoder decoder(path.string(), bytes);
  std::string text = decoder.decode(std::move(bytes), /*is_last=*/true);
  if (decoder.has_failed()) decoder.fail(1 + std::ranges::count(text, '\n'));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

void write_all(const Descriptor& descriptor, std::string_view bytes, const fs::path& path,
               std::optional<int64_t> offset) {
  for (size_t done = 0; done < bytes.size();) {
    const std::string_view rest = bytes.substr(done);
    const char* const start = std::to_address(rest.begin());
    const ssize_t count =
        offset ? ::pwrite(descriptor.get(), start, rest.size(), *offset + static_cast<int64_t>(done))
               : ::write(descriptor.get(), start, rest.size());
    if (count < 0 && errno != EINTR) fail_to_write(path);
    done += std::max<ssize_t>(count, 0);
  }
}

StagedFile::StagedFile(fs::path path, std::span<const std::string_view> pieces)
    : path_(std::move(path)),
      temporary_(path_.parent_path() /
                 fmt::format(".{}.{}{}", path_.filename().string(), ::getpid(), kStageExtension)) {
  try {
    const Descriptor file(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (file.get() < 0) fail_to_write(path_);
    for (const std::string_view piece : pieces) write_all(file, piece, path_);
    if (::fsync(file.get()) != 0) fail_to_write(path_);
    if (!holds_exactly(temporary_, pieces)) {
      throw RunError("{}: it reads back differently than it was written; check the disk", path_.string());
    }
  } catch (...) {
    ::unlink(temporary_.c_str());
    throw;
  }
}

void remove_abandoned_stages(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kStageExtension) fs::remove(entry.path());
  }
}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void StagedFile::commit() {
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  temporary_.clear();
  sync_folder(fs::absolute(path_).parent_path());
}

}  // namespace peftrun
