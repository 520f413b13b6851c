#include "hub/local_folder.hpp"

#include "core/error.hpp"
#include "core/files/files.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

void refuse_dangling(const fs::path& path) {
  std::error_code error;
  if (!fs::is_symlink(path, error) || fs::exists(path, error)) return;
  throw InputError("{}: it is a link to {}, which {}; mend the link, or copy the file itself", path.string(),
                   fs::read_symlink(path).string(),
                   error ? "cannot be reached: " + error.message() : "is not there");
}

// The readers of weights find their own, and only when weights are needed.
void check_small_files(const fs::path& folder) {
  std::error_code unlisted;
  for (const fs::path& inner : {folder, folder / "additional_chat_templates"}) {
    refuse_dangling(inner);
    for (const fs::path& file : fs::directory_iterator(inner, unlisted)) {
      const std::string type = file.extension();
      if (type == ".json" || type == ".jinja" || type == ".model" || type == ".txt") refuse_dangling(file);
    }
  }
}

// These have none of the files that a loader would go on to miss.
void refuse_runs_without_result(const fs::path& folder) {
  if (has_entry(folder / "config.json") || has_entry(folder / "adapter_config.json")) return;
  if (has_entry(folder / "sweep.json")) {
    throw InputError(
        "{}: it holds a sweep; give one of its trials, such as {}. sweep.json lists the best first",
        folder.string(), (folder / "trial-1").string());
  }
  if (has_entry(folder / "peftrun.json") && has_entry(folder / "checkpoints")) {
    throw InputError("{}: its run has not saved an adapter; resume it, or give one of the folders in {}",
                     folder.string(), (folder / "checkpoints").string());
  }
}

}  // namespace

bool is_folder(const Location& location) {
  const std::string& name = location.path_or_id;
  if (name.empty()) throw InputError("the path is empty; give a folder or a hub id");
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (fs::is_directory(status)) {
    check_small_files(name);
    refuse_runs_without_result(name);
    if (location.revision.empty() || location.revision == "main") return true;
    throw InputError(
        "{}: it is a local folder, which has no revision '{}'; remove the revision or give a hub id", name,
        location.revision);
  }
  if (fs::exists(status)) throw InputError("{}: it is a file; give the folder that holds it", name);
  fs::path start;
  for (const fs::path& part : fs::path(name)) refuse_dangling(start /= part);
  if (is_repo_id(name)) return false;
  if (status.type() != fs::file_type::not_found) {
    throw InputError("{}: cannot open it: {}; check the path and its permissions", name, error.message());
  }
  throw InputError("{}: there is no such folder; correct the path, or give a hub id of the form OWNER/NAME",
                   name);
}

}  // namespace peftrun::hub
