#pragma once

#include <string>
#include <vector>

#include "run/file_names.hpp"
#include "run/run_record.hpp"

namespace peftrun {

// The files in an output folder, seen through its record: which are the run's own, and so may go.
class ResultFiles {
 public:
  // `recorded` is empty for a folder without a record.
  ResultFiles(fs::path folder, RunFiles recorded)
      : folder_(std::move(folder)), recorded_(std::move(recorded)) {}

  const RunFiles& recorded() const { return recorded_; }

  // Whether the run wrote these very bytes.
  bool is_own(const std::string& name) const;
  // Whether something is there that the user made or changed.
  bool is_users(const std::string& name) const;
  // Whether the run itself made the merge in merged/.
  bool owns_merge() const;
  // Whether merged/ holds a merge of the adapter here, by the run or by the user.
  bool has_merge_of_adapter(bool must_be_whole) const;

  // For a finished run: false if a file of its adapter is gone. Throws InputError if one is damaged.
  bool check_adapter() const;

  // Copies a finished run's files to finished-at-step-N, and those that are gone from that step's checkpoint.
  // `with_merge` moves its own merge there too.
  void keep_copy(int64_t step, const fs::path& checkpoint, bool with_merge) const;

  // Removes the file if it is the run's own, and sets any other aside.
  void clear(const std::string& name) const;
  void remove_own_merge() const;
  void remove_events() const;

 private:
  fs::path folder_;
  RunFiles recorded_;
};

// The name of the merge's record in RunFiles::checksums.
std::string merge_record_name();

}  // namespace peftrun
