#include "model/families/common/mistral.hpp"

namespace peftrun::families {

Family mistral() { return {.read = read_mistral}; }

}  // namespace peftrun::families
