#pragma once

#include <filesystem>

#include "config/dialects/translation.hpp"

// A file of TRL's does not name the script that runs it.
namespace peftrun::config {

struct TrainerChoice {
  Trainer trainer{};
  std::string reason;  // It follows "because".
};

// By the keys that only one trainer has, or else by the file's name. Throws InputError if that points to a
// trainer that peftrun lacks.
TrainerChoice choose_trainer(const Keys& keys, const std::filesystem::path& file);

// TRL has two trainers that distil, with different defaults.
bool is_gkd(const Keys& keys, const std::filesystem::path& file);

}  // namespace peftrun::config
