#include "data/sources/dataset_card.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "config/yaml/yaml_tree.hpp"
#include "core/error.hpp"
#include "data/readers/text_stream.hpp"

namespace peftrun {
namespace {

using config::Node;

// The card's YAML with all but `configs` blanked, so that nothing else in it can stop a job.
std::string configs_section(const fs::path& readme) {
  TextStream text(readme);
  std::string yaml;
  bool is_open = false;
  bool is_wanted = false;
  while (const std::optional<std::string> line = text.next_line()) {
    if (line->starts_with("---")) {
      if (is_open) return yaml;
      is_open = true;
    } else if (!is_open && !is_blank(*line)) {
      break;
    } else if (!line->empty() && line->find_first_of(" \t-#]") != 0) {
      is_wanted = line->starts_with("configs:");
    }
    yaml += is_wanted ? *line + "\n" : "\n";
  }
  return "";
}

std::span<const Node> items_of(const Node& node) {
  return node.is_list() || node.is_empty() ? std::span(node.children) : std::span(&node, 1);
}

std::string text_of(const Node& map, std::string_view name) {
  const Node* entry = map.find(name);
  return entry != nullptr ? entry->text : "";
}

[[noreturn]] void reject(const Node& node, std::string_view wanted) {
  throw InputError("{}: the card has {} where {} belongs; choose the data with `files` instead", node.place,
                   node.quoted(), wanted);
}

void add_patterns(const Node& paths, std::vector<std::string>& patterns) {
  for (const Node& path : items_of(paths)) {
    if (!path.is_scalar()) reject(path, "a path");
    patterns.push_back(path.text);
  }
}

// data_files holds patterns, which are all for training, or entries of a split and its path.
void add_data_files(const Node& data_files, CardSubset& subset) {
  for (const Node& item : items_of(data_files)) {
    if (!item.is_map()) {
      add_patterns(item, subset.patterns["train"]);
    } else if (item.find("split") != nullptr && item.find("path") != nullptr) {
      add_patterns(*item.find("path"), subset.patterns[text_of(item, "split")]);
    } else {
      reject(item, "a split and its path");
    }
  }
}

}  // namespace

std::vector<CardSubset> read_dataset_card(const fs::path& readme) {
  const Node root = config::parse_yaml_file(configs_section(readme), readme.string());
  const Node* configs = root.find("configs");
  if (configs == nullptr) return {};
  std::vector<CardSubset> subsets;
  for (const Node& entry : items_of(*configs)) {
    CardSubset subset{.name = text_of(entry, "config_name"), .folder = text_of(entry, "data_dir")};
    if (subset.name.empty()) reject(entry, "a config_name");
    const std::string marked = text_of(entry, "default");
    subset.is_default = subset.name == "default" || marked == "true" || marked == "True";
    if (subset.folder.starts_with("./") || subset.folder == ".") subset.folder.erase(0, 2);
    if (!subset.folder.empty() && !subset.folder.ends_with('/')) subset.folder += '/';
    if (const Node* data_files = entry.find("data_files")) add_data_files(*data_files, subset);
    for (const Node& key : entry.children) {
      constexpr std::array kOwn{"config_name", "data_dir", "data_files", "default", "description", "version"};
      if (std::ranges::count(kOwn, key.name) == 0) subset.parameters.push_back(key);
    }
    subsets.push_back(std::move(subset));
  }
  return subsets;
}

}  // namespace peftrun
