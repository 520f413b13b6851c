#include "model/families/common/qwen4.hpp"

namespace peftrun::families {

Family qwen4_moe() { return qwen4_multimodal_family(read_qwen4_moe); }

}  // namespace peftrun::families
