#include "data/source_files.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "config/split.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/data_file.hpp"
#include "data/glob.hpp"
#include "data/splits.hpp"
#include "hub/dataset_repo.hpp"
#include "hub/names.hpp"

namespace peftrun {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kCard = "README.md";

class Finder {
 public:
  Finder(const DataSource& entry, bool for_evaluation, const std::string& setting)
      : entry_(entry),
        for_evaluation_(for_evaluation),
        subject_(fmt::format("{}: '{}'", setting, entry.path)),
        parts_(parse_split(entry.split).value()) {}

  SourceFiles on_hub(hub::Revision& revision) const {
    hub::DatasetRepo repo(revision);
    SourceFiles chosen = in_tree(repo.folder(), repo.files(), [&](const Names& names) { repo.fetch(names); });
    revision.record();
    return chosen;
  }

  SourceFiles on_disk() const {
    std::error_code error;
    const std::string& path = entry_.path;
    const fs::file_status status = fs::status(path, error);
    Names files{path};
    if (status.type() == fs::file_type::not_found) {
      if (path.find("://") != std::string::npos)
        throw InputError("{} is a URL; download the file and give its path, or give a hub id as OWNER/NAME",
                         subject_);
      files = is_glob(path) ? expand_glob(path) : Names();
    }
    if (files.empty()) {
      throw InputError("{} {}; check the path, which starts from the working directory, {}", subject_,
                       is_glob(path) ? "matches no file" : "does not exist",
                       fs::current_path(error).string());
    }
    if (!entry_.revision.empty() && entry_.revision != "main")
      throw InputError("{} is local, so it has no revision '{}'; remove `revision`", subject_,
                       entry_.revision);
    if (fs::is_directory(status)) return in_tree(path, files_below(path), [](const Names&) {});
    if (!entry_.subset.empty() || !entry_.files.empty())
      throw InputError("{} is no folder or hub id, so `subset` and `files` do not apply; remove them",
                       subject_);
    return as_one_split(files);
  }

 private:
  // Files that the user named are the split train, as in `datasets`.
  SourceFiles as_one_split(const Names& files) const {
    for (const SplitPart& part : parts_) {
      if (part.name.empty() || part.name == "train") continue;
      throw InputError("{} has no split '{}': files that are given by name or pattern are the split train",
                       subject_, part.name);
    }
    return SourceFiles(parts_.size(), files);
  }

  // `fetch` makes sure that the files of these names are in the folder.
  SourceFiles in_tree(const fs::path& folder, const Names& names,
                      const std::function<void(const Names&)>& fetch) const {
    SourceFiles chosen;
    if (entry_.files.empty()) {
      std::vector<CardSubset> card;
      if (std::ranges::count(names, kCard) > 0) {
        fetch({kCard});
        card = read_dataset_card(folder / kCard);
      }
      const Splits splits = find_splits(names, card, entry_.subset, subject_);
      for (const SplitPart& part : parts_) {
        const auto& [split, files] = choose_split(splits, part.name, for_evaluation_, subject_);
        log::info("{}: the split {} is {}", entry_.path, split, list_some(files));
        chosen.push_back(files);
      }
      report_left_out(names, chosen);
    } else {
      chosen = as_one_split(match_files(names, entry_.files, subject_));
    }
    for (Names& files : chosen) {
      fetch(files);
      for (std::string& file : files) file = folder / file;
    }
    return chosen;
  }

  void report_left_out(Names names, const SourceFiles& chosen) const {
    std::set<std::string> used;
    for (const Names& files : chosen) used.insert(files.begin(), files.end());
    std::erase_if(names, [&](const std::string& name) { return used.contains(name) || is_metadata(name); });
    if (!names.empty()) log::info("{}: left out are {}", entry_.path, list_some(names));
  }

  const DataSource& entry_;
  bool for_evaluation_;
  std::string subject_;
  std::vector<SplitPart> parts_;
};

}  // namespace

// A mistyped "data/train.jsonl" has the form of an id too, and should not reach the network.
bool is_hub_dataset(const DataSource& entry) {
  const std::string& path = entry.path;
  std::error_code ignored;
  const bool has_hub_keys = !entry.subset.empty() || !entry.files.empty() || !entry.revision.empty();
  return fs::symlink_status(path, ignored).type() == fs::file_type::not_found && hub::is_repo_id(path) &&
         path.find('/') != std::string::npos && (has_hub_keys || !kind_by_name(path));
}

std::string resolve_source(const DataSource& entry, Hub& hub) {
  if (!is_hub_dataset(entry)) return {};
  return hub::DatasetRepo::resolve(hub.revision(RepoKind::kDataset, entry.path, entry.revision));
}

SourceFiles find_source_files(const DataSource& entry, bool for_evaluation, const std::string& setting,
                              Hub& hub, const std::string& commit) {
  const Finder finder(entry, for_evaluation, setting);
  if (!is_hub_dataset(entry)) return finder.on_disk();
  hub::Revision& revision = hub.revision(RepoKind::kDataset, entry.path, entry.revision);
  if (!commit.empty()) revision.pin(commit);
  return finder.on_hub(revision);
}

}  // namespace peftrun
