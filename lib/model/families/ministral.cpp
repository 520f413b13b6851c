#include "model/families/common/mistral.hpp"

namespace peftrun::families {

Family ministral() { return {.read = read_mistral}; }

}  // namespace peftrun::families
