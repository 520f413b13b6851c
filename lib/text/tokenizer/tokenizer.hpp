#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/files/files.hpp"
#include "text/span.hpp"

namespace peftrun {

struct Encoding {
  std::vector<int32_t> ids;
  // For each id, the whole characters of the original text that it came from, white space included. A token
  // that the post-processor adds, such as BOS, has {0, 0}, as has a space that is put before the text.
  std::vector<Span> offsets;
};

// Each file's content by its name.
using TokenizerFileSet = std::map<std::string, std::string>;

// A Hugging Face BPE tokenizer. Its const methods may be called from many threads at once. Copies
// share the vocabulary.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else tekken.json, and the files beside it. Throws InputError if they are missing
  // or malformed, or use a component that is not supported.
  static Tokenizer load(const fs::path& folder);

  // For a folder that has no config.json, such as an adapter's. The model's config.json can name BOS and EOS
  // and decides between two pipelines, so only this gives the same ids as the model's own folder.
  // Files in `replaced` are read in place of the folder's.
  static Tokenizer load(const fs::path& folder, const fs::path& model_folder,
                        const TokenizerFileSet& replaced = {});

  // Throws InputError if `text` is not UTF-8. The message gives the byte; the caller adds the file and row.
  Encoding encode(std::string_view text, bool add_special_tokens) const;

  // Always UTF-8: incomplete characters become U+FFFD. Ids without a token, such as the padding rows of an
  // embedding, give no text.
  std::string decode(std::span<const int32_t> ids, bool skip_special_tokens) const;

  std::optional<int32_t> bos_id() const;
  std::optional<int32_t> eos_id() const;
  // The text of each token that has a role, by names such as bos_token: what a chat template is given.
  const std::map<std::string, std::string>& special_tokens() const;
  // Whether the token is one of those that are found in a text as a whole.
  bool is_added(int32_t id) const;
  // Whether it is one that decoding may skip.
  bool is_special(int32_t id) const;

  // The highest id plus one.
  int32_t size() const;

  // A SHA-256 of the files that it was read from.
  const std::string& fingerprint() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

// The files that make up a tokenizer in a model's folder, and that go out with an adapter.
std::vector<std::string> tokenizer_file_names();

// Whether the folder has tokenizer.json or tekken.json.
bool has_vocabulary_file(const fs::path& folder);

}  // namespace peftrun
