// Usage: probe_quant nf4|fp4|int8 ROWS COLUMNS
// Packs the float32 matrix on stdin, on test_device() and without double quantization, and writes its bytes
// to stdout.

#include <ATen/ops/empty.h>

#include <iostream>
#include <span>

#include "quant/stored_formats.hpp"
#include "tests/test_device.hpp"

int main(int count, char** words) try {
  using namespace peftrun;
  const std::span arguments(words, count);
  if (count != 4) return 2;
  const WeightFormat format{find_codec(arguments[1], false), at::kFloat, std::stoll(arguments[2]),
                            std::stoll(arguments[3])};
  if (format.codec == nullptr) return 2;
  const Tensor matrix = at::empty({format.rows, format.columns});
  std::cin.read(static_cast<char*>(matrix.data_ptr()), 4 * format.count());
  const Compute compute{.device = test_device()};
  const Tensor bytes = at::empty({format.bytes()}, compute.options(at::kByte)).zero_();
  const RowReader read = [&](int64_t first, int64_t rows) { return matrix.narrow(0, first, rows); };
  if (!std::cin || !format.codec->quantize(format, read, bytes, compute)) return 1;
  std::cout.write(static_cast<const char*>(bytes.cpu().data_ptr()), format.bytes());
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
