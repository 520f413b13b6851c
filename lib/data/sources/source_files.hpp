#pragma once

#include <string>
#include <vector>

#include "config/values/sources.hpp"
#include "data/readers/read_options.hpp"

namespace peftrun {

class Hub;

// An entry's files, and how to read them.
struct SourceFiles {
  std::vector<std::vector<std::string>>
      parts;  // The paths for each part of its split, in parse_split's order.
  ReadOptions options;

  std::string serialize() const;
  static SourceFiles parse(const std::string& bytes);
};

// Whether the entry names no local file, folder or glob, and has the form of a hub id.
bool is_hub_dataset(const DataSource& entry);

// The commit of a hub data set, as Hub::resolve() gives it.
std::string resolve_source(const DataSource& entry, Hub& hub);

// Finds the files, and downloads those of a hub data set, at `commit` unless that is empty. `setting` starts
// a message: "job.yaml:4: data.train". Throws InputError, or RunError if a download fails.
SourceFiles find_source_files(const DataSource& entry, bool for_evaluation, const std::string& setting,
                              Hub& hub, const std::string& commit);

}  // namespace peftrun
