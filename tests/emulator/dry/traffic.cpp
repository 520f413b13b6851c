#include "emulator/dry/traffic.hpp"

namespace emulator {

int64_t sample_traffic(Kernel&, const ptx::Launch&, void* const*) { return 0; }

}  // namespace emulator
