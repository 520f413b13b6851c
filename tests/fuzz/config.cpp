// A config.
#include "config/load.hpp"
#include "core/error.hpp"
#include "target.hpp"

void peftrun::fuzz(std::string_view input) {
  const std::string printed = to_yaml(load_config(as_file("job.yaml", input), {}));
  try {
    ensure(to_yaml(load_config(as_file("printed.yaml", printed), {})) == printed,
           "a printed config loads back the same");
  } catch (const InputError& error) {
    throw std::logic_error(error.what());
  }
}
