#pragma once

#include <cstdint>
#include <string_view>

namespace peftrun {

// Bytes in "24GiB", "80 GB" or "1.5TiB". Throws InputError that names `what`.
int64_t parse_size(std::string_view text, std::string_view what);

}  // namespace peftrun
