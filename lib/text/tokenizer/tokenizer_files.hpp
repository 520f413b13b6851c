#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files/files.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/steps/post_processor.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace peftrun::text {

// What to write as tokenizer_config.json.
std::string settings_text(Json settings);

// Where the model's config.json overrules the tokenizer_class in `files`, which are those of `folder`, this
// writes the class that holds, since an adapter's folder has no config.json.
void correct_class_name(TokenizerFileSet& files, const fs::path& folder, const fs::path& model_folder);

// The JSON files of a tokenizer, combined as the AutoTokenizer of transformers 5 combines them.
// docs/chat.md lists the deliberate differences.
class TokenizerFiles {
 public:
  TokenizerFiles(const fs::path& folder, const fs::path& model_folder, const TokenizerFileSet& replaced = {});

  // A top-level member of tokenizer.json, or what the tokenizer's class puts in its place.
  JsonFields component(std::string_view name) const;

  // What overrides add_prefix_space in ByteLevel pre-tokenizers, if anything.
  std::optional<bool> byte_level_prefix() const;

  bool special_tokens_as_text() const;

  // Those of all the files, with their ids.
  std::vector<AddedToken> added_tokens(const Vocabulary& vocabulary) const;

  // The id of the token with this role, "bos" or "eos".
  std::optional<int32_t> role_id(std::string_view role, const Vocabulary& added, int32_t size) const;

  // The text of each token that the files give a role, by keys such as bos_token.
  std::map<std::string, std::string> role_tokens() const;
  // Whether the class has a BOS and an EOS in transformers even where the files name none.
  bool has_default_roles() const;

  // The tokenizer_class that gives this pipeline, here and in transformers, where there is no config.json.
  std::string standalone_class() const;

  // The document in the file of this name; an empty object if there is no such file.
  const Json& document(std::string_view name) const;

  // Warns of settings that ask for what the tokenizer will not do.
  void warn_of_unused_settings(const PostProcessor& post_processor) const;

 private:
  // Files from before added_tokens_decoder keep its content in two files of their own.
  bool has_old_layout() const;
  std::string class_name() const;
  bool has_llama_pipeline() const;
  JsonFields setting(std::string_view key) const;
  std::vector<JsonFields> named_tokens() const;
  std::vector<JsonFields> extra_tokens() const;

  // An absent file is an empty object.
  JsonFields tokenizer_;
  JsonFields settings_;
  JsonFields special_tokens_;
  JsonFields old_added_tokens_;
  JsonFields model_config_;
  std::optional<JsonFields> class_components_;
};

}  // namespace peftrun::text
