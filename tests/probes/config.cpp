// Usage: probe_config CONFIG [KEY=VALUE...]
// Prints the settings as `peftrun show-config` does, without the time that LibTorch takes to load.
#include "config/config.hpp"
#include "config/load.hpp"
#include "core/error.hpp"
#include "run_probe.hpp"

namespace peftrun {
namespace {

void probe(const std::vector<std::string>& words) {
  if (words.empty()) throw InputError("usage: probe_config CONFIG [KEY=VALUE...]");
  fmt::print("{}", to_yaml(load_config(words[0], std::span(words).subspan(1))));
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::probe, argc, argv); }
