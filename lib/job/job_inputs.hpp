#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "adapter/peft/trained_rows.hpp"
#include "job/adapter_watch.hpp"

namespace peftrun {

// Where a job's inputs came from and what they were, for the files that its run writes.
struct JobInputs {
  fs::path weights_folder;
  std::vector<fs::path> folders;                       // Of the model, the tokenizer and the adapters.
  std::vector<fs::path> teacher_folders;               // Of its model and its adapters.
  std::map<std::string, std::string> tokenizer_files;  // Name -> content.
  TrainedRows rows;
  AdapterWatch adapter_files;
  std::set<std::string> included_adapters;  // Fingerprints of the frozen adapters that the result will hold.
  // Of the "base", the "data", the "eval_data", any stored "adapter"s and any "teacher". All ranks have the
  // same.
  std::map<std::string, std::string> fingerprints;
};

}  // namespace peftrun
