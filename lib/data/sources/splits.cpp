#include "data/sources/splits.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "data/readers/data_file.hpp"
#include "data/sources/glob.hpp"

namespace peftrun {
namespace {

using Names = std::vector<std::string>;

constexpr auto kSplitWords =
    std::to_array<std::pair<std::string_view, const char*>>({{"train", "train"},
                                                             {"training", "train"},
                                                             {"validation", "validation"},
                                                             {"valid", "validation"},
                                                             {"val", "validation"},
                                                             {"dev", "validation"},
                                                             {"test", "test"},
                                                             {"testing", "test"},
                                                             {"eval", "test"},
                                                             {"evaluation", "test"}});

// Plain text counts only where there is nothing else: beside other data it is usually notes.
Names data_files(Names files) {
  std::erase_if(files, [](const std::string& file) { return is_metadata(file) || !kind_by_name(file); });
  const auto is_text = [](const std::string& file) { return kind_by_name(file) == FileKind::kText; };
  if (!std::ranges::all_of(files, is_text)) std::erase_if(files, is_text);
  return files;
}

Names within(const Names& files, const std::string& folder) {
  Names inner;
  std::ranges::copy_if(files, std::back_inserter(inner),
                       [&](auto& file) { return file.starts_with(folder); });
  return inner;
}

// Gathers the files that patterns match, each once, in the order of the patterns.
class Matches {
 public:
  explicit Matches(Names files) : files_(std::move(files)) { std::ranges::sort(files_); }

  // False if no file matches.
  bool add(const std::string& pattern) {
    const Names selected = Glob(pattern).select(files_);
    for (const std::string& file : selected) {
      if (seen_.insert(file).second) matches_.push_back(file);
    }
    return !selected.empty();
  }

  // Those since the last call.
  Names take() {
    seen_.clear();
    return std::exchange(matches_, {});
  }

 private:
  Names files_;
  std::set<std::string> seen_;
  Names matches_;
};

// The splits that a word of `text` names.
std::set<std::string> splits_named_in(std::string_view text) {
  std::set<std::string> splits;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of("/-._ 0123456789"));
    const auto found = std::ranges::find(kSplitWords, word, [](const auto& entry) { return entry.first; });
    if (found != kSplitWords.end()) splits.insert(found->second);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return splits;
}

// By the first of these that any file has: a shard's name, a word in a folder's name, a word in its own name.
Splits splits_by_names(const Names& all, const std::string& folder) {
  const Glob shard("data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*");
  const Names files = data_files(within(all, folder));
  std::array<Splits, 3> candidates;
  for (const std::string& file : files) {
    const fs::path inner = file.substr(folder.size());
    const std::string name = inner.filename();
    if (shard.matches(inner.string()))
      candidates[0][name.substr(0, name.rfind("-of-") - std::string_view("-00000").size())].push_back(file);
    for (const std::string& split : splits_named_in(inner.parent_path().string()))
      candidates[1][split].push_back(file);
    for (const std::string& split : splits_named_in(name)) candidates[2][split].push_back(file);
  }
  for (const Splits& splits : candidates) {
    if (!splits.empty()) return splits;
  }
  return files.empty() ? Splits() : Splits{{"train", files}};
}

Splits splits_by_card(const Names& files, const CardSubset& subset) {
  if (subset.patterns.empty()) return splits_by_names(files, subset.folder);
  Splits splits;
  Matches matches(files);
  for (const auto& [split, patterns] : subset.patterns) {
    for (const std::string& pattern : patterns) matches.add(subset.folder + pattern);
    if (Names data = data_files(matches.take()); !data.empty()) splits[split] = std::move(data);
  }
  return splits;
}

// "train.jsonl" beside "train.parquet" would count every row twice.
void check_no_copies(const Names& files, const std::string& subject) {
  std::map<fs::path, std::string> by_stem;
  for (const std::string& file : files) {
    fs::path stem = file;
    if (stem.extension() == ".gz") stem.replace_extension();
    const auto [earlier, is_new] = by_stem.emplace(stem.replace_extension(), file);
    if (is_new) continue;
    throw InputError("{} has both {} and {}, which may hold the same rows; say which to read with `files`",
                     subject, earlier->second, file);
  }
}

}  // namespace

const CardSubset& choose_subset(std::span<const CardSubset> card, const std::string& name,
                                const std::string& subject) {
  Names names;
  for (const CardSubset& subset : card) {
    if (name.empty() ? subset.is_default || card.size() == 1 : subset.name == name) return subset;
    names.push_back(subset.name);
  }
  if (name.empty())
    throw InputError("{} has no default subset; set `subset` to one of {}", subject, list_some(names));
  throw InputError("{} has no subset '{}'; did you mean {}? It has {}", subject, name,
                   nearest_name(name, names), list_some(names));
}

Splits find_splits(const Names& files, std::span<const CardSubset> card, const std::string& subset,
                   const std::string& subject) {
  std::string folder;
  if (card.empty() && !subset.empty()) {
    folder = subset + "/";
    if (subset == "default" && within(files, folder).empty()) folder.clear();
    if (within(files, folder).empty()) {
      throw InputError(
          "{} has no subset '{}', neither in a README.md nor as a folder; remove `subset`, or use `files`",
          subject, subset);
    }
  }
  Splits splits = card.empty() ? splits_by_names(files, folder)
                               : splits_by_card(files, choose_subset(card, subset, subject));
  if (!splits.empty()) return splits;
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(files, [&](const std::string& file) { return file.ends_with(ending); });
  };
  const char* remedy = "name the files with `files`";
  if (has(".py"))
    remedy = "loading scripts are not run, but the hub may have a copy at `revision: refs/convert/parquet`";
  if (has(".arrow")) remedy = "save the data set with to_parquet, not save_to_disk";
  throw InputError("{} has no JSON, CSV, TSV, text or Parquet file{}; {}", subject,
                   files.empty() ? "" : ", only " + list_some(files), remedy);
}

Names match_files(const Names& files, const Names& patterns, const std::string& subject) {
  Matches matches(files);
  for (const std::string& pattern : patterns) {
    if (!matches.add(pattern))
      throw InputError("{} has no file that matches '{}'; it has {}", subject, pattern, list_some(files));
  }
  return matches.take();
}

const Splits::value_type& choose_split(const Splits& splits, const std::string& name, bool for_evaluation,
                                       const std::string& subject) {
  Names wanted{name};
  if (name.empty()) {
    wanted = for_evaluation ? Names{"validation", "test"} : Names{"train"};
    // Training on the only split is a guess that must not fall on test data.
    const std::string& only = splits.begin()->first;
    if (splits.size() == 1 && (for_evaluation || (only != "test" && only != "validation")))
      wanted.push_back(only);
  }
  for (const std::string& candidate : wanted) {
    if (const auto found = splits.find(candidate); found != splits.end()) {
      check_no_copies(found->second, subject);
      return *found;
    }
  }
  Names names;
  for (const auto& [split, files] : splits) names.push_back(split);
  throw InputError("{} has no split '{}'; set `split` to one of {}", subject, wanted.front(),
                   list_some(names));
}

bool is_metadata(const std::string& file) {
  const std::set<std::string_view> names{"config.json",       "dataset_info.json", "dataset_infos.json",
                                         "dataset_dict.json", "state.json",        "requirements.txt"};
  const std::string name = fs::path(file).filename();
  const std::string stem = loose_name(fs::path(name).stem().string());
  const bool is_hidden = std::ranges::any_of(fs::path(file), [](const fs::path& segment) {
    return segment.string().starts_with('.') || segment.string().starts_with("__");
  });
  return is_hidden || names.contains(name) || stem == "readme" || stem == "license" || stem == "licence";
}

std::string list_some(std::span<const std::string> names) {
  constexpr size_t kMost = 12;
  if (names.size() <= kMost) return names.empty() ? "none" : join(names);
  return fmt::format("{} and {} more", join(names.first(kMost)), names.size() - kMost);
}

}  // namespace peftrun
