#include "model/families/common/qwen4.hpp"

namespace peftrun::families {

Family qwen4_moe_text() { return qwen4_text_family(read_qwen4_moe); }

}  // namespace peftrun::families
