#include "model/families/common/qwen4.hpp"

namespace peftrun::families {

Family qwen4_exp() { return qwen4_multimodal_family(read_qwen4_exp); }

}  // namespace peftrun::families
