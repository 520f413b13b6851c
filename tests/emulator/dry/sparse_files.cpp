// A dry run's model can be a sparse file of any size. Reading its holes would take most of the run.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "emulator/memory.hpp"
#include "emulator/settings.hpp"

namespace emulator {
namespace {

bool is_hole(int file, off_t begin, off_t end) {
  const off_t position = ::lseek(file, 0, SEEK_CUR);
  const off_t size = ::lseek(file, 0, SEEK_END);
  const off_t data = ::lseek(file, begin, SEEK_DATA);
  const bool has_no_data = data < 0 ? errno == ENXIO : data >= end;
  ::lseek(file, position, SEEK_SET);
  return end <= size && has_no_data;
}

}  // namespace

// The destination keeps what it held, which nothing in a dry run looks at.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pread(int file, void* destination, size_t count, off_t offset) {
  if (count > kDryContentBytes && settings().is_dry &&
      is_hole(file, offset, offset + static_cast<off_t>(count)))
    return static_cast<ssize_t>(count);
  return ::syscall(SYS_pread64, file, destination, count, offset);
}

}  // namespace emulator
