#include "data/cache/cache_key.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/files/file_digest.hpp"
#include "core/sha256.hpp"
#include "core/version.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

// Raise it with any change to the records that a file gives: in the readers, the row formats, the tokenizer
// or the records' layout.
constexpr int kCacheVersion = 5;

// Each value goes in with its length, so no two lists of them give the same bytes.
class Key {
 public:
  template <typename... Values>
  void add(const Values&... values) {
    for (const std::string& text : {fmt::to_string(values)...})
      hash_.add(fmt::format("{}:{}", text.size(), text));
  }

  std::string finish() { return hash_.finish(); }

 private:
  Sha256 hash_;
};

// The bindings stop compiling when either struct gets a member, which must then join the key.
void add_rules(const Source& source, Key& key) {
  const auto& [encoding, max_length, too_long] = source.rules();
  const auto& [tokenizer, chat_template, vocabulary, train_on, examples, empty_system, reasoning, ignore,
               prefers_chat, turn_markers, reads_answer, finds_last_exchange] = encoding;
  ensure(!finds_last_exchange, "records hold no questions");
  key.add(max_length, fmt::underlying(too_long), tokenizer != nullptr ? tokenizer->fingerprint() : "",
          vocabulary, fmt::underlying(train_on), fmt::underlying(examples), empty_system,
          fmt::underlying(reasoning), prefers_chat, reads_answer, ignore.size());
  for (const std::string& name : ignore) key.add(name);
  // A template that prints the date would otherwise have plain text tokenized again each day.
  const bool is_rendered = std::ranges::any_of(
      source.files(), [](const Source::File& file) { return file.format->may_use_template(); });
  key.add(chat_template != nullptr && is_rendered ? chat_template->fingerprint() : "");
  key.add(turn_markers.size());
  for (const std::string& marker : turn_markers) key.add(marker);
}

}  // namespace

std::string cache_key(const Source& source) {
  Key key;
  key.add(kCacheVersion, version());
  add_rules(source, key);
  key.add(source.columns().size(), source.parts().size(), source.files().size());
  for (const auto& [field, column] : source.columns()) key.add(field, column);
  key.add(source.composer().fingerprint());
  for (const Source::Part& part : source.parts()) {
    key.add(part.end_file);
    for (const std::optional<SliceBound>& bound : {part.slice.from, part.slice.to})
      key.add(bound ? fmt::format("{} {}", bound->amount, bound->is_percent) : "");
  }
  for (const Source::File& file : source.files())
    key.add(file_digest(file.data.path()), file.data.description(), file.format->name,
            file.format->fields.front(), file.first_row_digest);
  if (source.fraction() < 1) key.add(source.fraction(), source.sample_key());
  if (source.shard().count > 1) key.add(source.shard().index, source.shard().count, source.sample_key());
  return key.finish();
}

}  // namespace peftrun
