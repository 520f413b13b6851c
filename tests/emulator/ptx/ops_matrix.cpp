#include <immintrin.h>

#include <cstring>

#include "emulator/ptx/float16.hpp"
#include "emulator/ptx/memory.hpp"
#include "emulator/ptx/operations.hpp"

// Tensor cores. A matrix is cut into tiles of 8 lines (rows of A, C and D; columns of B), with one register
// to a tile. Lane 4g + t holds word t of line g, and a word is two 16-bit elements or one of TensorFloat-32.
namespace emulator::ptx {
namespace {

constexpr size_t kLines = 8;
constexpr size_t kWordsInLine = 4;
constexpr uint32_t kLineBytes = 16;

// Lane 8i + g gives the address of line g of tile i.
template <bool kTransposes>
void load_tiles(Warp& warp, const Instruction& instruction, Mask lanes) {
  const size_t tiles = instruction.operand_count - 1;
  const Mask addressing = kAllLanes >> (kLanes - kLines * tiles);
  if ((addressing & ~lanes) != 0) throw LaneFault{"ldmatrix needs a whole warp", first_lane(lanes)};
  const auto lines = warp.memory->locate_all(warp, addressing, instruction.last_operand(),
                                             {instruction.space, kLineBytes, kLineBytes, false});
  for (size_t tile = 0; tile < tiles; ++tile) {
    uint16_t elements[kLines][kLines];
    for (size_t line = 0; line < kLines; ++line)
      std::memcpy(elements[line], lines[kLines * tile + line], kLineBytes);
    Row& words = warp.low(instruction.operands[tile]);
    if constexpr (kTransposes) {
      uint16_t transposed[kLines][kLines];
      for (size_t i = 0; i < kLines; ++i) {
        for (size_t j = 0; j < kLines; ++j) transposed[i][j] = elements[j][i];
      }
      std::memcpy(words.data(), transposed, sizeof transposed);
    } else {
      std::memcpy(words.data(), elements, sizeof elements);
    }
  }
}

// The first or the second element of each word of a tile, as float32.
Row elements_of(const Row& words, size_t which, Kind format) {
  if (format != Kind::kTensorFloat) return widen_row(words, 16 * which, format);
  Row floats;
  for (int lane = 0; lane < kLanes; ++lane) floats[lane] = words[lane] & ~0x1fffU;
  return floats;
}

// sums[16, 8] += a[16, 4] b[4, 8], where `a` is two tiles' elements and `b` one's.
void accumulate(float (&sums)[2][2 * kLanes], const Row (&a)[2], const Row& b) {
  alignas(32) float b_rows[kWordsInLine][kLines];
  for (size_t column = 0; column < kLines; ++column) {
    for (size_t k = 0; k < kWordsInLine; ++k)
      b_rows[k][column] = std::bit_cast<float>(b[kWordsInLine * column + k]);
  }
  for (size_t tile = 0; tile < 2; ++tile) {
    for (size_t line = 0; line < kLines; ++line) {
      __m256 sum = _mm256_loadu_ps(&sums[tile][kLines * line]);
#pragma GCC unroll 4
      for (size_t k = 0; k < kWordsInLine; ++k) {
        const __m256 factor = _mm256_set1_ps(std::bit_cast<float>(a[tile][kWordsInLine * line + k]));
        sum = _mm256_fmadd_ps(factor, _mm256_load_ps(b_rows[k]), sum);
      }
      _mm256_storeu_ps(&sums[tile][kLines * line], sum);
    }
  }
}

// D[16, 8] = A[16, k] B[k, 8] + C in float32. The operands are 4 of D, 2n of A (upper tile, lower tile, for
// each step along k), n of B and 4 of C. A tile of C or D is two registers: its even and its odd columns.
void multiply_accumulate(Warp& warp, const Instruction& instruction, Mask lanes) {
  const size_t steps = instruction.option;
  const Kind format = instruction.source_type.kind;
  const Operand* d = instruction.operands;
  const Operand* a = d + 4;
  const Operand* b = a + 2 * steps;
  const Operand* c = b + steps;
  alignas(32) float sums[2][2 * kLanes];  // [tile, 8 x 8]
  for (size_t tile = 0; tile < 2; ++tile) {
    const Row& even = warp.low(c[2 * tile]);
    const Row& odd = warp.low(c[2 * tile + 1]);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      sums[tile][2 * lane] = std::bit_cast<float>(even[lane]);
      sums[tile][2 * lane + 1] = std::bit_cast<float>(odd[lane]);
    }
  }
  for (size_t step = 0; step < steps; ++step) {
    for (size_t which = 0; which < (format == Kind::kTensorFloat ? 1U : 2U); ++which) {
      const Row left[2] = {elements_of(warp.low(a[2 * step]), which, format),
                           elements_of(warp.low(a[2 * step + 1]), which, format)};
      accumulate(sums, left, elements_of(warp.low(b[step]), which, format));
    }
  }
  for (size_t tile = 0; tile < 2; ++tile) {
    Row even;
    Row odd;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      even[lane] = std::bit_cast<uint32_t>(sums[tile][2 * lane]);
      odd[lane] = std::bit_cast<uint32_t>(sums[tile][2 * lane + 1]);
    }
    assign(warp.low(d[2 * tile]), even, lanes);
    assign(warp.low(d[2 * tile + 1]), odd, lanes);
  }
}

Operation decode_mma(Mnemonic& mnemonic, Instruction& instruction) {
  const std::span<const Type> types = mnemonic.types();  // D, A, B, C
  if (types.size() != 4 || types[0] != kFloat32 || types[3] != kFloat32 || types[1] != types[2]) return {};
  const Type input = instruction.source_type = types[1];
  if (!input.is_float16() && input.kind != Kind::kTensorFloat) return {};
  const auto shape = mnemonic.take_one_of({"m16n8k4", "m16n8k8", "m16n8k16"});
  if (!shape || !mnemonic.take("row") || !mnemonic.take("col")) return {};
  const size_t steps = (4U << *shape) * input.bytes() / kLineBytes;
  if (steps != 1 && steps != 2) return {};
  instruction.option = steps;
  return {multiply_accumulate, 8 + 3 * steps};
}

Operation decode_ldmatrix(Mnemonic& mnemonic, Instruction& instruction) {
  const auto count = mnemonic.take_one_of({"x1", "x2", "x4"});
  if (!count || !mnemonic.take("m8n8") || mnemonic.type().bits != 16) return {};
  instruction.space = take_space(mnemonic);
  return {mnemonic.take("trans") ? load_tiles<true> : load_tiles<false>, 1 + (size_t{1} << *count)};
}

}  // namespace

Operation decode_matrix(Mnemonic& mnemonic, Instruction& instruction) {
  if (!mnemonic.take("sync") || !mnemonic.take("aligned")) return {};
  instruction.control = Control::kWholeWarp;
  if (mnemonic.opcode() == "mma") return decode_mma(mnemonic, instruction);
  if (mnemonic.opcode() == "ldmatrix") return decode_ldmatrix(mnemonic, instruction);
  return {};
}

}  // namespace emulator::ptx
