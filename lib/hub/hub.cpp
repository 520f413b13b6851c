#include "hub/hub.hpp"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "hub/cached_copy.hpp"
#include "hub/download.hpp"
#include "hub/local_folder.hpp"
#include "hub/manifest.hpp"
#include "hub/names.hpp"
#include "hub/revision.hpp"

namespace peftrun::hub {
namespace {

// Fetches one kind of content from one revision of a repository.
class Fetch {
 public:
  Fetch(Revision& revision, Content content)
      : revision_(revision), content_(content), id_(revision.id()), cache_(revision.cache()) {}

  void resolve() const {
    if (!revision_.is_resolved()) revision_.resolve(inspect(revision_.commit(), content_).is_usable());
  }

  fs::path run() const {
    resolve();
    fill();
    move_ref();
    return cache_.snapshot(*revision_.commit());
  }

 private:
  CachedCopy inspect(const std::optional<std::string>& commit, Content content) const {
    return {cache_, commit, content};
  }

  void fill() const {
    const CachedCopy copy = inspect(revision_.commit(), content_);
    if (copy.is_whole()) return;
    if (copy.listed && !copy.is_usable()) {
      require(manifest_for(*copy.listed).required, *copy.listed);
      if (revision_.remote() != nullptr) return complete(*copy.listed);
    }
    if (const Listing* listing = revision_.listing(copy.is_usable())) {
      require(manifest_for(listing->files).required, listing->files);
      if (!copy.listed) list_tree();
      return complete(listing->files);
    }
    if (!copy.is_usable()) refuse_offline(copy);
    if (!copy.spare.empty())
      log::warn("{}: going on without {}, which the cache lacks", id_, join(copy.spare));
    if (!copy.unknown.empty()) {
      log::warn("{}: going on without {}; the cache does not say whether the repository has them", id_,
                join(copy.unknown));
    }
  }

  // Only later runs gain by it, and a mirror need not serve it.
  void list_tree() const {
    try {
      revision_.list_tree(/*retries=*/false);
    } catch (const Error&) {
      log::info("{}: the hub gave no tree of its files, so the cache will not list them", id_);
    }
  }

  // An offline run that worked before must still work. So the ref stays at a commit with weights until the
  // new one has its own, and the small files that were cached come along.
  void move_ref() const {
    if (const auto older = revision_.inherit()) {
      if (has_weights(*older) && !has_weights(*revision_.commit()) && holds(*older, content_)) return;
      for (const Content content : {Content::kTokenizer, Content::kTekken, Content::kProcessor}) {
        if (content == content_ || !holds(*older, content)) continue;
        try {
          Fetch(revision_, content).fill();
        } catch (const InputError& error) {
          log::warn("offline runs may miss a file that they had: {}", error.what());
        }
      }
    }
    revision_.record();
  }

  bool holds(const std::string& commit, Content content) const {
    const auto present = [&](const char* file) { return cache_.has(commit, file); };
    // A processor requires only the model's config.
    if (content == Content::kProcessor && std::ranges::none_of(kProcessorFiles, present)) return false;
    return inspect(commit, content).is_usable();
  }

  bool has_weights(const std::string& commit) const {
    return holds(commit, Content::kModel) || holds(commit, Content::kAdapter);
  }

  [[noreturn]] void refuse_offline(const CachedCopy& copy) const {
    const std::set<std::string> commits = cache_.commits();
    const std::string lack =
        commits.contains(revision_.commit().value_or(""))
            ? fmt::format("its copy of revision '{}' lacks {}", revision_.name(), join(copy.missing))
            : fmt::format("it is not a folder, and revision '{}' is not", revision_.name());
    // huggingface_hub moves a ref before it has the files.
    const auto whole =
        std::ranges::find_if(commits, [&](const std::string& commit) { return holds(commit, content_); });
    throw InputError(
        "{}: {} in the cache {}, and {}; {}, or fill the cache with `peftrun prepare` or `hf download`{}",
        id_, lack, revision_.settings().cache.string(), revision_.why_offline(),
        revision_.offline_by().empty() ? "build with -DPEFTRUN_HUB=ON" : "unset it",
        whole == commits.end() ? "" : fmt::format("; the cache does hold revision {}", *whole));
  }

  Manifest manifest_for(const std::set<std::string>& listed) const {
    return manifest_of(content_, [&](const std::string& file) { return listed.contains(file); });
  }

  void require(const std::vector<std::string>& files, const std::set<std::string>& listed) const {
    for (const std::string& file : files) {
      if (!listed.contains(file)) throw InputError("{}: {}", id_, explain_missing(file, listed));
    }
  }

  // Optional files come first, so that even without a tree an interrupted fetch never passes for a whole one.
  void complete(const std::set<std::string>& listed) const {
    const std::string& commit = *revision_.commit();
    const auto obtain = [&](const std::vector<std::string>& files) {
      for (const std::string& file : files) {
        if (listed.contains(file)) {
          download(revision_, file);
        } else {
          cache_.record_absent(commit, file);
        }
      }
    };

    const Manifest manifest = manifest_for(listed);
    obtain(manifest.optional);
    obtain(listed_extras(content_, listed));
    obtain(manifest.required);
    if (manifest.sharded) {
      const auto shards = shards_named_by(cache_.snapshot(commit) / manifest.required.back());
      require(shards, listed);
      obtain(shards);
    }
    revision_.record_tree();
  }

  Revision& revision_;
  Content content_;
  const std::string& id_;
  const RepoCache& cache_;
};

}  // namespace
}  // namespace peftrun::hub

namespace peftrun {

Hub::Hub(std::optional<HubSettings> settings) : settings_(std::move(settings)) {}

Hub::~Hub() = default;

std::string Hub::resolve(const Location& location) try {
  if (hub::is_folder(location)) return {};
  hub::Revision& wanted = revision(RepoKind::kModel, location.path_or_id, location.revision);
  hub::Fetch(wanted, location.content).resolve();
  return wanted.commit().value_or("");
} catch (const fs::filesystem_error& error) {
  hub::fail_in_cache(error);
}

fs::path Hub::fetch(const Location& location, const std::string& commit) try {
  if (hub::is_folder(location)) return location.path_or_id;
  hub::Revision& wanted = revision(RepoKind::kModel, location.path_or_id, location.revision);
  if (!commit.empty()) wanted.pin(commit);
  return hub::Fetch(wanted, location.content).run();
} catch (const fs::filesystem_error& error) {
  hub::fail_in_cache(error);
}

hub::Revision& Hub::revision(RepoKind kind, const std::string& id, const std::string& name) try {
  if (name.empty()) return revision(kind, id, "main");
  if (!settings_) settings_ = HubSettings::from_environment();
  auto& known = revisions_[{kind, id, name}];
  if (!known) known = std::make_unique<hub::Revision>(kind, id, name, *settings_);
  return *known;
} catch (const fs::filesystem_error& error) {
  hub::fail_in_cache(error);
}

}  // namespace peftrun
