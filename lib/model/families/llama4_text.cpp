#include "model/families/common/llama4.hpp"

namespace peftrun::families {

Family llama4_text() { return llama4_family(); }

}  // namespace peftrun::families
