#include "hub/cached_copy.hpp"

#include <algorithm>
#include <iterator>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "hub/manifest.hpp"

namespace peftrun::hub {
namespace {

// The vocabulary that tokenizer.json repeats, a processor's copy of the chat template, or the safetensors
// that a cached torch file stands in for. transformers downloads one form, so a cache that it filled may lack
// the other.
bool is_another_form(const std::string& file, Content content) {
  return file.starts_with("vocab.") || file == "merges.txt" || file.find(".model") != std::string::npos ||
         file.find(".safetensors") != std::string::npos ||
         (content != Content::kProcessor &&
          is_one_of(file, {"tekken.json", "chat_template.json", "processor_config.json"}));
}

}  // namespace

CachedCopy::CachedCopy(const RepoCache& cache, const std::optional<std::string>& commit, Content content)
    : has_commit(commit.has_value()) {
  if (!commit) return;
  if (const auto tree = cache.tree(*commit)) listed = paths_of(*tree);
  const auto present = [&](const std::string& file) { return cache.has(*commit, file); };
  Manifest manifest = manifest_of(content, present);
  if (listed && !present(manifest.required.back()))
    manifest = manifest_of(content, [&](const std::string& file) { return listed->contains(file); });

  missing = manifest.required;
  if (manifest.sharded && present(manifest.required.back())) {
    try {
      const auto shards = shards_named_by(cache.snapshot(*commit) / manifest.required.back());
      missing.insert(missing.end(), shards.begin(), shards.end());
    } catch (const InputError&) {
      // The hub may have a newer commit that mends it. If not, reading it again reports the fault.
      missing.push_back(fmt::format("a valid {}", manifest.required.back()));
    }
  }
  if (listed) std::ranges::copy(listed_extras(content, *listed), std::back_inserter(missing));
  may_lack_templates = !listed && (content == Content::kTokenizer || content == Content::kAdapter);
  std::erase_if(missing, present);

  for (const std::string& file : manifest.optional) {
    if (present(file)) continue;
    if (listed && listed->contains(file)) (is_another_form(file, content) ? spare : missing).push_back(file);
    if (!listed && !cache.known_absent(*commit, file)) unknown.push_back(file);
  }
}

}  // namespace peftrun::hub
