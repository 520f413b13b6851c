#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files/staged_folder.hpp"
#include "core/files/written_files.hpp"
#include "merge/merge.hpp"

// A merged model's folder, and peftrun-merge.json, which says what in it a merge wrote. docs/serving.md has
// the format.
namespace peftrun {

struct MergeRecord {
  std::string adapter;  // The quick_digest() of its weights' file.
  Checksums checksums;

  // Nothing if the folder has none, or one that cannot be read, which proves nothing.
  static std::optional<MergeRecord> read(const fs::path& folder);

  // Whether every file is there and the weights are as written. The user may have edited the others.
  bool is_whole(const fs::path& folder) const;
  // Removes the files that are as written, and the record.
  void remove_files(const fs::path& folder) const;
};

// Users edit the small files, so one that has changed need only be readable. Throws InputError.
void check_edited_file(const fs::path& file);

// The names in the folder that a loader would take for part of a model or its tokenizer.
std::vector<std::string> model_files_in(const fs::path& folder);

// Whether the folder `input` is `folder`, or has links to files in it.
bool reads_from(const fs::path& input, const fs::path& folder);

class MergedFolder {
 public:
  // Writes nothing. Throws InputError if the request's output cannot be written, is in use, or may not be
  // replaced.
  explicit MergedFolder(const MergeRequest& request);

  void refuse_base(const fs::path& base_folder) const;

  // Returns the temporary folder to fill.
  const fs::path& begin();

  // Records the files and moves them into place. Those of another model make way: they are removed if an
  // earlier merge's record covers them, and set aside if not.
  void commit(const fs::path& adapter_weights);

 private:
  void make_way(const std::string& adapter) const;

  const MergeRequest& request_;
  StagedFolder staged_;
};

}  // namespace peftrun
