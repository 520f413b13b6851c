#include "commands.hpp"
#include "core/strings.hpp"

namespace peftrun {

void run_push(const PushRequest& request, World& world) {
  world.phase("push", [&] {
    if (world.is_root()) fmt::print("{}", escape_controls(push_folder(request)));
  });
}

}  // namespace peftrun
