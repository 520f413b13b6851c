#include "hub/hub.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/strings.hpp"
#include "hub/download.hpp"
#include "hub/manifest.hpp"
#include "hub/names.hpp"
#include "hub/revision.hpp"

namespace peftrun::hub {
namespace {

// What the cache holds of a revision.
struct CachedCopy {
  std::optional<std::string> commit;
  std::vector<std::string> missing;  // Required files.
  std::vector<std::string> unknown;  // Optional files that are neither there nor known to be absent.

  bool usable() const { return commit && missing.empty(); }
};

// Fetches one kind of content from one revision of a repository.
class Fetch {
 public:
  Fetch(Revision& revision, Content content)
      : revision_(revision), content_(content), id_(revision.id()), cache_(revision.cache()) {}

  void resolve() const {
    if (!revision_.is_resolved()) revision_.resolve(inspect_cache().usable());
  }

  fs::path run() const {
    resolve();
    const CachedCopy copy = inspect_cache();
    const bool is_whole = copy.usable() && copy.unknown.empty();
    if (const Listing* listing = is_whole ? nullptr : revision_.listing(copy.usable()))
      return complete(*listing);
    if (!copy.usable()) refuse_offline(copy);
    if (!copy.unknown.empty()) {
      log::warn("{}: going on without {}; the cache does not say whether the repository has them", id_,
                join(copy.unknown));
    }
    revision_.record();
    return cache_.snapshot(*copy.commit);
  }

 private:
  CachedCopy inspect_cache() const {
    CachedCopy copy{.commit = revision_.commit()};
    if (!copy.commit) return copy;
    const auto present = [&](const std::string& file) { return cache_.has(*copy.commit, file); };
    const Manifest manifest = manifest_of(content_, present);

    copy.missing = manifest.required;
    if (manifest.sharded) {
      try {
        const auto shards = shards_named_by(cache_.snapshot(*copy.commit) / manifest.required.back());
        copy.missing.insert(copy.missing.end(), shards.begin(), shards.end());
      } catch (const InputError&) {
        // The hub may have a newer commit that mends it. If not, reading it again reports the fault.
        copy.missing.push_back(fmt::format("a valid {}", manifest.required.back()));
      }
    }
    std::erase_if(copy.missing, present);
    for (const std::string& file : manifest.optional) {
      if (!present(file) && !cache_.known_absent(*copy.commit, file)) copy.unknown.push_back(file);
    }
    return copy;
  }

  [[noreturn]] void refuse_offline(const CachedCopy& copy) const {
    const std::string lack =
        copy.commit && fs::exists(cache_.snapshot(*copy.commit))
            ? fmt::format("its copy of revision '{}' lacks {}", revision_.name(), join(copy.missing))
            : fmt::format("it is not a folder, and revision '{}' is not", revision_.name());
    const HubSettings& settings = revision_.settings();
    throw InputError(
        "{}: {} in the cache {}, and {}; {}, or fill the cache with `peftrun prepare` or `hf download`", id_,
        lack, settings.cache.string(), revision_.why_offline(),
        settings.offline ? "unset it" : "build with -DPEFTRUN_HUB=ON");
  }

  // Optional files come first and the ref last, so that an interrupted fetch never passes for a whole one.
  fs::path complete(const Listing& listing) const {
    const std::string& commit = listing.commit;
    const auto listed = [&](const std::string& file) { return listing.files.contains(file); };
    const auto require = [&](const std::vector<std::string>& files) {
      const auto missing = std::ranges::find_if_not(files, listed);
      if (missing != files.end()) throw InputError("{}: {}", id_, explain_missing(*missing, listing.files));
    };
    const auto obtain = [&](const std::vector<std::string>& files) {
      for (const std::string& file : files) {
        if (listed(file)) {
          download(revision_, file);
        } else {
          cache_.record_absent(commit, file);
        }
      }
    };

    const Manifest manifest = manifest_of(content_, listed);
    require(manifest.required);
    obtain(named_templates(content_, listing.files));
    obtain(manifest.optional);
    obtain(manifest.required);
    if (manifest.sharded) {
      const auto shards = shards_named_by(cache_.snapshot(commit) / manifest.required.back());
      require(shards);
      obtain(shards);
    }
    revision_.record();
    return cache_.snapshot(commit);
  }

  Revision& revision_;
  Content content_;
  const std::string& id_;
  const RepoCache& cache_;
};

// Tells a folder from a hub id, and refuses what is neither.
bool is_folder(const Location& location) {
  const std::string& name = location.path_or_id;
  if (name.empty()) throw InputError("the path is empty; give a folder or a hub id");
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (fs::is_directory(status)) {
    if (location.revision.empty() || location.revision == "main") return true;
    throw InputError(
        "{}: it is a local folder, which has no revision '{}'; remove the revision or give a hub id", name,
        location.revision);
  }
  if (fs::exists(status)) throw InputError("{}: it is a file; give the folder that holds it", name);
  if (is_repo_id(name)) return false;
  if (status.type() != fs::file_type::not_found) {
    throw InputError("{}: cannot open it: {}; check the path and its permissions", name, error.message());
  }
  throw InputError("{}: there is no such folder; correct the path, or give a hub id of the form OWNER/NAME",
                   name);
}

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
