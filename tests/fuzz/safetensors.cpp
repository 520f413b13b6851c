// A whole file; or a header, a zero byte and the data, for which the header's length is filled in.
#include "formats/safetensors.hpp"

#include "read_all.hpp"
#include "target.hpp"

void peftrun::fuzz(std::string_view input) {
  std::string content(input);
  if (const uint64_t length = input.find('\0'); input.starts_with('{') && length != std::string_view::npos)
    content.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  read_all(open_safetensors(as_file("model.safetensors", content)));
}
