#include "data/sources/source_files.hpp"

#include <algorithm>
#include <functional>
#include <set>
#include <sstream>
#include <utility>

#include "config/split.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "data/readers/data_file.hpp"
#include "data/sources/card_parameters.hpp"
#include "data/sources/folder_walk.hpp"
#include "data/sources/glob.hpp"
#include "data/sources/splits.hpp"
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
    if (const std::optional<fs::path> link = find_dangling_link(path)) refuse_link(*link);
    const fs::file_status status = fs::status(path, error);
    FoundFiles found{.files = {path}};
    if (status.type() == fs::file_type::not_found) {
      if (path.find("://") != std::string::npos)
        throw InputError("{} is a URL; download the file and give its path, or give a hub id as OWNER/NAME",
                         subject_);
      found = is_glob(path) ? expand_glob(path) : FoundFiles();
    }
    if (!found.dangling.empty()) refuse_link(found.dangling.front());
    if (found.files.empty()) {
      throw InputError("{} {}; check the path, which starts from the working directory, {}", subject_,
                       is_glob(path) ? "matches no file" : "does not exist",
                       fs::current_path(error).string());
    }
    if (!entry_.revision.empty() && entry_.revision != "main")
      throw InputError("{} is local, so it has no revision '{}'; remove `revision`", subject_,
                       entry_.revision);
    if (fs::is_directory(status)) return without_aliases(in_folder(path));
    if (!entry_.subset.empty() || !entry_.files.empty())
      throw InputError("{} is no folder or hub id, so `subset` and `files` do not apply; remove them",
                       subject_);
    return without_aliases(as_one_split(found.files));
  }

 private:
  [[noreturn]] void refuse_link(const fs::path& link) const {
    std::error_code ignored;
    throw InputError(
        "{}: {} is a dangling link: it points to {}, which cannot be reached; restore that, or remove the "
        "link",
        subject_, link.string(), fs::read_symlink(link, ignored).string());
  }

  // Nothing tells what a dangling link stood for, so only `files` can rule it out.
  SourceFiles in_folder(const fs::path& folder) const {
    // Thousands of entries may each name a few files of one large folder, so that case lists nothing.
    const auto is_file = [&](const std::string& name) {
      std::error_code ignored;
      return !is_glob(name) && hub::is_inner_path(name) && fs::is_regular_file(folder / name, ignored);
    };
    const bool names_files = !entry_.files.empty() && std::ranges::all_of(entry_.files, is_file);
    const FoundFiles found = names_files ? FoundFiles{.files = entry_.files} : files_below(folder);
    for (const std::string& pattern : entry_.files.empty() ? Names{"**"} : entry_.files) {
      const Glob glob(pattern);
      for (const std::string& link : found.dangling) {
        if (glob.matches(link) || glob.reaches_into(link)) refuse_link(folder / link);
      }
    }
    return in_tree(folder, found.files, [](const Names&) {});
  }

  SourceFiles without_aliases(SourceFiles chosen) const {
    for (Names& files : chosen.parts) {
      if (const Names aliases = drop_aliases(files); !aliases.empty())
        log::info("{}: links lead to some files twice, so left out are {}", entry_.path, list_some(aliases));
    }
    return chosen;
  }

  // Files that the user named are the split train, as in `datasets`.
  SourceFiles as_one_split(const Names& files) const {
    for (const SplitPart& part : parts_) {
      if (part.name.empty() || part.name == "train") continue;
      throw InputError("{} has no split '{}': files that are given by name or pattern are the split train",
                       subject_, part.name);
    }
    return {.parts = std::vector(parts_.size(), files)};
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
        chosen.parts.push_back(files);
      }
      if (!card.empty()) {
        chosen.options = read_card_parameters(choose_subset(card, entry_.subset, subject_).parameters,
                                              chosen.parts.front().front());
      }
      report_left_out(names, chosen);
    } else {
      chosen = as_one_split(match_files(names, entry_.files, subject_));
    }
    for (Names& files : chosen.parts) {
      fetch(files);
      for (std::string& file : files) file = folder / file;
    }
    return chosen;
  }

  void report_left_out(Names names, const SourceFiles& chosen) const {
    std::set<std::string> used;
    for (const Names& files : chosen.parts) used.insert(files.begin(), files.end());
    std::erase_if(names, [&](const std::string& name) { return used.contains(name) || is_metadata(name); });
    if (!names.empty()) log::info("{}: left out are {}", entry_.path, list_some(names));
  }

  const DataSource& entry_;
  bool for_evaluation_;
  std::string subject_;
  std::vector<SplitPart> parts_;
};

}  // namespace

// The options and each path end in a zero byte, and each list of paths in another.
std::string SourceFiles::serialize() const {
  std::string bytes = options.serialize() + '\0';
  for (const Names& paths : parts) bytes += join(paths, {"\0", 1}) + '\0' + '\0';
  return bytes;
}

SourceFiles SourceFiles::parse(const std::string& bytes) {
  std::istringstream stream(bytes);
  std::string text;
  std::getline(stream, text, '\0');
  SourceFiles files{.options = ReadOptions::parse(text)};
  for (Names paths; std::getline(stream, text, '\0');) {
    if (text.empty()) {
      files.parts.push_back(std::exchange(paths, {}));
    } else {
      paths.push_back(text);
    }
  }
  return files;
}

// A mistyped "data/train.jsonl" has the form of an id too, and should not reach the network.
bool is_hub_dataset(const DataSource& entry) {
  const std::string& path = entry.path;
  std::error_code ignored;
  const bool has_hub_keys = !entry.subset.empty() || !entry.files.empty() || !entry.revision.empty();
  return fs::symlink_status(path, ignored).type() == fs::file_type::not_found && hub::is_repo_id(path) &&
         path.find('/') != std::string::npos && (has_hub_keys || !kind_by_name(path)) &&
         !find_dangling_link(path);
}

std::string resolve_source(const DataSource& entry, Hub& hub) {
  if (!is_hub_dataset(entry)) return {};
  return hub::DatasetRepo::resolve(hub.revision(RepoKind::kDataset, entry.path, entry.revision));
}

SourceFiles find_source_files(const DataSource& entry, bool for_evaluation, const std::string& setting,
                              Hub& hub, const std::string& commit) {
  const Finder finder(entry, for_evaluation, setting);
  SourceFiles files;
  if (is_hub_dataset(entry)) {
    hub::Revision& revision = hub.revision(RepoKind::kDataset, entry.path, entry.revision);
    if (!commit.empty()) revision.pin(commit);
    files = finder.on_hub(revision);
  } else {
    files = finder.on_disk();
  }
  if (!entry.sample_by.empty()) files.options.sample_by = entry.sample_by;
  return files;
}

}  // namespace peftrun
