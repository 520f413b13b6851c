#include "model/families/common/mistral.hpp"

namespace peftrun::families {

Family ministral3() { return {.read = read_ministral3}; }

}  // namespace peftrun::families
