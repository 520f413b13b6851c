#include "model/families/common/qwen4.hpp"

namespace peftrun::families {

Family qwen4() { return qwen4_multimodal_family(read_qwen4); }

}  // namespace peftrun::families
