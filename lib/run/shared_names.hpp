#pragma once

#include <string>

#include "adapter/peft/adapter_writer.hpp"
#include "run/run_info.hpp"

// What a run's files say of its inputs. Users share those files, so none holds the home folder's path.
namespace peftrun {

// With ~ for the home folder in every path.
Config shareable_config(Config config);

// The hub commit of the base's weights; empty for a folder.
std::string base_commit(const RunInfo& info);

// A local base's whole path, with ~ for the home folder; empty for a hub model.
std::string base_folder(const RunInfo& info);

// The base as PEFT should find it again.
BaseName base_name(const RunInfo& info);

}  // namespace peftrun
