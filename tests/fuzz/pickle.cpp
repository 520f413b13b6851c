// A file of torch.save, in either layout.
#include "formats/torch_file.hpp"
#include "read_all.hpp"
#include "target.hpp"

void peftrun::fuzz(std::string_view input) {
  const auto file = std::make_shared<const InputFile>(as_file("pytorch_model.bin", input));
  read_all(input.starts_with("PK") ? open_torch_zip(file) : open_torch_stream(file));
}
