// Preloaded, this stands in for a disk that stops answering: a call that only a merge's threads make never
// returns.

#include <unistd.h>

#include <cstdint>

extern "C" int sync_file_range(int /*file*/, int64_t /*offset*/, int64_t /*bytes*/, unsigned /*flags*/) {
  while (true) ::pause();
}
