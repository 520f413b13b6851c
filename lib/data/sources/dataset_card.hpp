#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/yaml/yaml_tree.hpp"
#include "core/files/files.hpp"

namespace peftrun {

// One entry of the `configs` in the YAML at the top of a data set's README.md.
struct CardSubset {
  std::string name;
  bool is_default = false;
  std::string folder;                                        // Its data_dir, ending in '/'; or empty.
  std::map<std::string, std::vector<std::string>> patterns;  // By split, within the folder. It may be empty.
  std::vector<config::Node> parameters;                      // Its other keys, which are for the loader.
};

// Empty if the card declares none. Throws InputError.
std::vector<CardSubset> read_dataset_card(const fs::path& readme);

}  // namespace peftrun
