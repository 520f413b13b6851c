#include "model/families/common/olmo.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_olmo2(const Family& family, const JsonFields& config) {
  return read_olmo(family, config).build();
}

}  // namespace

Family olmo2() { return {.read = read_olmo2}; }

}  // namespace peftrun::families
