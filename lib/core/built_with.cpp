#include "core/built_with.hpp"

namespace peftrun {

std::string_view built_with() { return PEFTRUN_BUILT_WITH; }

}  // namespace peftrun
