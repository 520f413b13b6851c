#include "model/weights/stored_names.hpp"

#include <algorithm>

namespace peftrun {
namespace {

std::string respelled(std::string path, const Respelling& respelling) {
  const size_t at = path.find(respelling.ours);
  return at == std::string::npos ? path : path.replace(at, respelling.ours.size(), respelling.theirs);
}

}  // namespace

bool is_in_other_part(const ModelSpec& spec, const std::string& path) {
  const auto holds_it = [&](std::string_view part) { return path.find(part) != std::string::npos; };
  return std::ranges::any_of(spec.family->names.other_parts, holds_it) ||
         std::ranges::any_of(spec.unused_paths, holds_it);
}

std::string saved_path(const ModelSpec& spec, const std::string& path) {
  std::string saved = path;
  for (const Respelling& respelling : spec.family->names.respellings) {
    if (respelling.is_written) saved = respelled(saved, respelling);
  }
  return saved;
}

std::vector<std::string> stored_paths(const ModelSpec& spec, const std::string& path) {
  std::vector<std::string> paths{path};
  for (const Respelling& respelling : spec.family->names.respellings) {
    for (size_t i = 0, known = paths.size(); i < known; ++i) {
      if (std::string other = respelled(paths[i], respelling); other != paths[i])
        paths.push_back(std::move(other));
    }
  }
  return paths;
}

}  // namespace peftrun
