#include "config/dialects/llamafactory/comma_list.hpp"

#include <sstream>

namespace peftrun::config {

std::vector<std::string> comma_list(const Entry& entry) {
  std::vector<std::string> items;
  for (const std::string& line : texts_of(entry)) {
    std::istringstream parts(line);
    for (std::string item; std::getline(parts >> std::ws, item, ',');) {
      item.erase(item.find_last_not_of(" \t\n") + 1);
      if (!item.empty()) items.push_back(item);
    }
  }
  return items;
}

}  // namespace peftrun::config
