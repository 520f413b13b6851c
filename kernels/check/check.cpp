#include "kernels/check/check.hpp"

#include <exception>
#include <span>
#include <utility>

#include "kernels/check/trial.hpp"

namespace peftrun::kernels {
namespace check {

// The float64 references. Each makes a case's arrays, runs one kernel on them, and tells the arrays what to
// expect.
void quantize_4bit(const Backend& backend, const Case& c, Trial& trial);
void unpack(const Backend& backend, const Case& c, Trial& trial);
void packed_matmul(const Backend& backend, const Case& c, Trial& trial);
void add_outer_products(const Backend& backend, const Case& c, Trial& trial);
void column_dots(const Backend& backend, const Case& c, Trial& trial);
void norm(const Backend& backend, const Case& c, Trial& trial);
void norm_backward(const Backend& backend, const Case& c, Trial& trial);
void sample_tokens(const Backend& backend, const Case& c, Trial& trial);
void divergence_slice(const Backend& backend, const Case& c, Trial& trial);
void softmax_slice(const Backend& backend, const Case& c, Trial& trial);
void attention_weights(const Backend& backend, const Case& c, Trial& trial);
void fill_caches(const Backend& backend, const Case& c, Trial& trial);
void attend_cached(const Backend& backend, const Case& c, Trial& trial);
void rotary(const Backend& backend, const Case& c, Trial& trial);
void activate(const Backend& backend, const Case& c, Trial& trial);
void activate_backward(const Backend& backend, const Case& c, Trial& trial);
void xielu(const Backend& backend, const Case& c, Trial& trial);
void xielu_backward(const Backend& backend, const Case& c, Trial& trial);
void clamped_swiglu(const Backend& backend, const Case& c, Trial& trial);
void clamped_swiglu_backward(const Backend& backend, const Case& c, Trial& trial);
void dropout(const Backend& backend, const Case& c, Trial& trial);
void dora_scales(const Backend& backend, const Case& c, Trial& trial);
void scale_columns(const Backend& backend, const Case& c, Trial& trial);
void scale_columns_backward(const Backend& backend, const Case& c, Trial& trial);
void mix_streams(const Backend& backend, const Case& c, Trial& trial);
void mix_streams_backward(const Backend& backend, const Case& c, Trial& trial);
void add_to_streams(const Backend& backend, const Case& c, Trial& trial);
void add_to_streams_backward(const Backend& backend, const Case& c, Trial& trial);
void mix_rows(const Backend& backend, const Case& c, Trial& trial);
void mix_rows_backward(const Backend& backend, const Case& c, Trial& trial);
void ssd_scan(const Backend& backend, const Case& c, Trial& trial);
void ssd_scan_backward(const Backend& backend, const Case& c, Trial& trial);
void convolve(const Backend& backend, const Case& c, Trial& trial);
void convolve_backward(const Backend& backend, const Case& c, Trial& trial);
void gated_convolve(const Backend& backend, const Case& c, Trial& trial);
void gated_convolve_backward(const Backend& backend, const Case& c, Trial& trial);
void delta_rule(const Backend& backend, const Case& c, Trial& trial);
void delta_rule_backward(const Backend& backend, const Case& c, Trial& trial);

}  // namespace check

namespace {

using check::Case;

struct Shape {
  int64_t rows;
  int64_t width;
  bool misalign = false;  // Repeats the case with each array in turn off its alignment.
};

constexpr Shape kShapes[] = {
    {0, 8},         // Nothing to do,
    {3, 0},         // in either direction.
    {1, 1},         // Less than any vector.
    {3, 7},         // An odd count.
    {7, 12},        // Whole 16-byte vectors in float32 only.
    {5, 64, true},  // Whole vectors in every type, unless one pointer spoils it.
    {65, 33},       // One more than a power of two, in both directions.
    {1, 4099},      // Several passes of a many-warp GPU block along a row, by elements,
    {4, 4104},      // and by vectors, in more rows than a small grid has blocks.
    {131, 264},     // Several CPU threads, GPU blocks and nested scales.
};

// Tokens, and the size of a key or a state.
constexpr Shape kRecurrenceShapes[] = {
    {0, 8},    {1, 1}, {4, 5}, {200, 6},  // Chunks that have one before them and one after.
    {69, 128},                            // A real head, which is several GPU tiles.
};

// The longest sequence's tokens, and the size of a head.
constexpr Shape kCacheShapes[] = {
    {0, 8},    {1, 1}, {65, 7},  // A page and one more token.
    {200, 40},                   // Rings that have wrapped.
    {3, 512},
};

// The rows of the left factor, and the depth.
constexpr Shape kMatmulShapes[] = {
    {0, 8},        {3, 0}, {1, 1}, {3, 7},  // 4-bit blocks that straddle rows.
    {1, 320},                               // Decoding one prompt,
    {5, 64, true},                          // a few,
    {32, 96},                               // and the most that count as few.
    {2, 2112},                              // Several passes along a row.
    {14, 768},                              // Several blocks of the CPU's depth,
    {270, 2},                               // and of its rows.
    {37, 33},                               // Many rows: ragged,
    {150, 64},                              // and more than a GPU tile for one expert.
};

// The rows that are summed, and the width.
constexpr Shape kRowSumShapes[] = {{0, 8},        {3, 0},   {1, 1},    {3, 7},
                                   {5, 64, true}, {37, 33}, {20, 416}, {530, 32}};

struct Kernel {
  const char* name;
  void (*reference)(const Backend&, const Case&, check::Trial&);
  std::vector<std::string_view> variants;
  std::span<const Shape> shapes = kShapes;
};

std::vector<Kernel> all_kernels() {
  const std::vector<std::string_view> activations{"silu, gated", "silu, gated, extreme", "erf, extreme",
                                                  "tanh, gated, extreme", "relu"};
  return {
      {"quantize_4bit", check::quantize_4bit, {"nf4", "nf4, special", "fp4, special"}},
      {"unpack",
       check::unpack,
       {"nf4, nested, pieces, padded", "fp4, scaled, odd stride", "int8", "dense, bfloat16, factor",
        "e4m3, blocks", "e2m1, levels, narrow groups", "uint4, zero points, float16, scaled",
        "uint4, zero points, shuffled", "uint8, whole rows, bfloat16", "uint8, odd groups"}},
      {"packed_matmul",
       check::packed_matmul,
       {"dense", "dense, bfloat16, float bias", "dense, float16, scaled, transposed",
        "dense, float32, thin, two layers, experts, indices", "nf4, nested, three layers, low rank, bias",
        "nf4, nested, three layers, low rank, scaled, transposed, padded",
        "fp4, scaled, wide result, odd stride", "nf4, nested, two layers, low rank, scaled, experts, indices",
        "nf4, low rank, transposed, experts", "int8, float bias", "e2m1, levels, experts, bias",
        "e2m1, levels, narrow groups, transposed", "e4m3, blocks", "uint4, zero points, wide groups, float16",
        "uint4, zero points, shuffled", "uint8, odd groups, transposed"},
       kMatmulShapes},
      {"add_outer_products",
       check::add_outer_products,
       {"plain", "scaled, experts, indices, padded", "high rank, odd stride"},
       kRowSumShapes},
      {"column_dots", check::column_dots, {"plain", "experts, padded", "odd stride"}, kRowSumShapes},
      {"norm", check::norm, {"plain", "residual, offset", "residual, centred", "grouped"}},
      {"norm_backward", check::norm_backward, {"plain", "sum_grad, offset", "centred", "grouped"}},
      {"rotary", check::rotary, {"plain", "backward, padded, partial", "odd stride"}},
      {"activate", check::activate, activations},
      {"activate_backward", check::activate_backward, activations},
      {"xielu", check::xielu, {"plain", "extreme"}},
      {"xielu_backward", check::xielu_backward, {"plain"}},
      {"clamped_swiglu", check::clamped_swiglu, {"gated", "gated, extreme"}},
      {"clamped_swiglu_backward", check::clamped_swiglu_backward, {"gated"}},
      {"dropout", check::dropout, {"plain", "accumulate", "in place", "keep all"}},
      {"dora_scales", check::dora_scales, {"padded"}},
      {"scale_columns", check::scale_columns, {"copy, bit patterns", "padded", "copy, odd stride"}},
      {"scale_columns_backward", check::scale_columns_backward, {"plain", "padded", "odd stride"}},
      {"sample_tokens", check::sample_tokens, {"plain", "least, capped", "extreme"}},
      {"divergence_slice",
       check::divergence_slice,
       {"forward, later, capped", "reverse, extreme", "reverse, later", "mixture, later, capped"}},
      {"softmax_slice", check::softmax_slice, {"first", "later", "first, extreme", "later, capped"}},
      {"attention_weights",
       check::attention_weights,
       {"capped, window", "grads", "grads, capped, window", "grads, sinks"}},
      {"fill_caches", check::fill_caches, {"plain", "window, partial, odd stride", "latent"}, kCacheShapes},
      {"attend_cached",
       check::attend_cached,
       {"grouped", "window, capped, sinks, partial, odd stride", "borrowed, unrotated, large group",
        "chunked window", "latent, partial, grouped"},
       kCacheShapes},
      {"mix_streams", check::mix_streams, {"plain"}},
      {"mix_streams_backward", check::mix_streams_backward, {"plain"}},
      {"add_to_streams", check::add_to_streams, {"plain"}},
      {"add_to_streams_backward", check::add_to_streams_backward, {"plain"}},
      {"mix_rows", check::mix_rows, {"weighted", "plain", "weighted skipping"}},
      {"mix_rows_backward", check::mix_rows_backward, {"weighted", "weighted skipping"}},
      {"ssd_scan", check::ssd_scan, {"plain", "packed, grouped, strong decay, states"}, kRecurrenceShapes},
      {"ssd_scan_backward",
       check::ssd_scan_backward,
       {"plain", "packed, grouped, strong decay"},
       kRecurrenceShapes},
      {"convolve", check::convolve, {"packed", "packed bias", "packed linear"}},
      {"convolve_backward", check::convolve_backward, {"packed", "packed bias", "packed linear"}},
      {"gated_convolve", check::gated_convolve, {"packed", "packed bias long"}},
      {"gated_convolve_backward", check::gated_convolve_backward, {"packed", "packed bias long"}},
      {"channel_delta_rule",
       check::delta_rule,
       {"by channel", "by channel, packed, grouped, strong decay, states"},
       kRecurrenceShapes},
      {"channel_delta_rule_backward",
       check::delta_rule_backward,
       {"by channel", "by channel, packed, grouped, strong decay"},
       kRecurrenceShapes},
      {"delta_rule",
       check::delta_rule,
       {"plain", "packed, grouped, strong decay, states"},
       kRecurrenceShapes},
      {"delta_rule_backward",
       check::delta_rule_backward,
       {"plain", "packed, grouped, strong decay"},
       kRecurrenceShapes},
  };
}

constexpr std::pair<Type, const char*> kTypes[] = {
    {Type::kFloat32, "float32"}, {Type::kBFloat16, "bfloat16"}, {Type::kFloat16, "float16"}};

std::string describe(const Case& c) {
  return std::to_string(c.rows) + " x " + std::to_string(c.width) + " (" + std::string(c.variant) +
         (c.misaligned ? ", array " + std::to_string(*c.misaligned) + " misaligned)" : ")");
}

CheckResult check_kernel(const Kernel& kernel, Type type, const Backend& backend, Memory& memory,
                         Guards guards) {
  std::vector<Case> cases;
  for (const Shape& shape : kernel.shapes) {
    for (const std::string_view variant : kernel.variants) {
      Case c{type, shape.rows, shape.width, variant, std::nullopt};
      cases.push_back(c);
      if (!shape.misalign) continue;
      c.misaligned = 0;
      cases.push_back(c);
    }
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    Case c = cases[i];
    try {
      check::Trial trial(memory, guards, c);
      kernel.reference(backend, c, trial);
      if (const std::string fault = trial.first_fault(); !fault.empty()) {
        return {kernel.name, false, describe(c) + ": " + fault};
      }
      // Only a trial knows how many arrays there are to misalign.
      if (c.misaligned && ++*c.misaligned < trial.array_count()) cases.push_back(c);
    } catch (const std::exception& error) {
      return {kernel.name, false, describe(c) + ": " + error.what()};
    }
  }
  return {kernel.name, true, std::to_string(cases.size()) + " cases"};
}

}  // namespace

std::vector<CheckResult> check_backend(const Backend& backend, Memory& memory, Guards guards) {
  std::vector<CheckResult> results;
  for (const Kernel& kernel : all_kernels()) {
    for (const auto& [type, type_name] : kTypes) {
      results.push_back(check_kernel(kernel, type, backend, memory, guards));
      results.back().name += std::string(" ") + type_name;
    }
  }
  return results;
}

}  // namespace peftrun::kernels
