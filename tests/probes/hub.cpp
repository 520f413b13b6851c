// Usage: probe_hub model|tokenizer|adapter PATH_OR_ID [REVISION [COMMIT]]
// Prints the folder that Hub::fetch() gives under the environment's settings, with short pauses between
// retries.
#include "hub/hub.hpp"

#include <map>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "run_probe.hpp"

namespace peftrun {
namespace {

void probe(const std::vector<std::string>& words) {
  const std::map<std::string, Content> contents = {
      {"model", Content::kModel}, {"tokenizer", Content::kTokenizer}, {"adapter", Content::kAdapter}};
  if (words.size() < 2 || words.size() > 4 || !contents.contains(words[0])) {
    throw InputError("usage: probe_hub model|tokenizer|adapter PATH_OR_ID [REVISION [COMMIT]]");
  }
  HubSettings settings = HubSettings::from_environment();
  settings.first_retry_seconds = 0.005;
  const Location location{words[1], words.size() >= 3 ? words[2] : "", contents.at(words[0])};
  fmt::print("{}\n", Hub(settings).fetch(location, words.size() == 4 ? words[3] : "").string());
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::probe, argc, argv); }
