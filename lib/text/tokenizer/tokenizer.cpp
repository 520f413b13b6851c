#include "text/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>
#include <utility>

#include "core/error.hpp"
#include "core/files/small_file.hpp"
#include "core/sha256.hpp"
#include "core/strings.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/steps/decoder.hpp"
#include "text/tokenizer/steps/normalizer.hpp"
#include "text/tokenizer/steps/post_processor.hpp"
#include "text/tokenizer/steps/pre_tokenizer.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/tokenizer_files.hpp"
#include "text/tokenizer/tokenizer_stack.hpp"

namespace peftrun {
namespace {

// A word's tokens are counted in 32 bits, and normalizing can make a text many times longer.
constexpr size_t kMaxTextBytes = std::numeric_limits<int32_t>::max() / 16;

void append(Encoding& encoding, int32_t id, Span offsets) {
  encoding.ids.push_back(id);
  encoding.offsets.push_back(offsets);
}

void check_text(std::string_view input) {
  if (input.size() > kMaxTextBytes) {
    throw InputError("the text has {} bytes, and the tokenizer takes at most {}; split it", input.size(),
                     kMaxTextBytes);
  }
  if (const std::optional<size_t> position = find_invalid_utf8(input)) {
    throw InputError("the text is not UTF-8 at byte {} (0x{:02X}); convert it to UTF-8", *position,
                     static_cast<unsigned char>(input[*position]));
  }
}

// Over the files that TokenizerFiles reads.
std::string fingerprint_of(const fs::path& folder, const fs::path& model_folder,
                           const TokenizerFileSet& replaced) {
  Sha256 hash;
  for (const fs::path& path :
       {folder / "tokenizer.json", folder / "tokenizer_config.json", folder / "special_tokens_map.json",
        folder / "added_tokens.json", folder / "config.json", model_folder / "config.json"}) {
    const auto found = replaced.find(path.filename().string());
    const std::string content = found != replaced.end() ? found->second
                                : fs::exists(path)      ? read_small_file(path)
                                                        : "";
    hash.add(fmt::format("{}:", content.size()));
    hash.add(content);
  }
  return hash.finish();
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const text::TokenizerFiles& files);

  // Encodes text that lies between the added tokens that are found before normalization.
  void encode_between(std::string_view input, Span part, text::Bpe::Encoder& encoder,
                      Encoding& encoding) const;

  text::Bpe model;
  text::Normalizer normalizer;
  text::PreTokenizer pre_tokenizer;
  text::Decoder decoder;
  text::PostProcessor post_processor;

  struct Spelling {
    std::string text;  // Normalized if the token is.
    bool special;
  };
  std::unordered_map<int32_t, Spelling> added_spellings;
  text::TokenFinder raw_finder;
  text::TokenFinder normalized_finder;

  std::string fingerprint;
  int32_t size = 0;
  std::optional<int32_t> bos_id;
  std::optional<int32_t> eos_id;
  std::map<std::string, std::string> special_tokens;
};

Tokenizer::Parts::Parts(const text::TokenizerFiles& files)
    : model(files.component("model")),
      normalizer(files.component("normalizer")),
      pre_tokenizer(files.component("pre_tokenizer"), files.byte_level_prefix()),
      decoder(files.component("decoder")),
      raw_finder(files.special_tokens_as_text()),
      normalized_finder(files.special_tokens_as_text()) {
  text::Vocabulary added;
  for (const text::AddedToken& token : files.added_tokens(model.vocabulary())) {
    std::string spelling = token.content;
    if (token.normalized) spelling = normalizer.apply({token.content, {0, token.content.size()}}).view();
    (token.normalized ? normalized_finder : raw_finder).add(spelling, token);
    added.add(token.content, token.id);
    added_spellings[token.id] = {std::move(spelling), token.special};
  }
  size = std::max(model.vocabulary().size(), added.size());
  bos_id = files.role_id("bos", added, size);
  eos_id = files.role_id("eos", added, size);
  special_tokens = files.role_tokens();
  for (const auto& [key, id] : {std::pair("bos_token", bos_id), std::pair("eos_token", eos_id)}) {
    if (!id || !files.has_default_roles()) continue;
    const std::string* const token =
        added.token(*id) != nullptr ? added.token(*id) : model.vocabulary().token(*id);
    if (token != nullptr) special_tokens.emplace(key, *token);
  }
  post_processor = text::PostProcessor::read(files.component("post_processor"), size);
  files.warn_of_unused_settings(post_processor);
}

void Tokenizer::Parts::encode_between(std::string_view input, Span part, text::Bpe::Encoder& encoder,
                                      Encoding& encoding) const {
  const text::AlignedText normalized = normalizer.apply({input, part});
  for (const auto& [span, added_id] : normalized_finder.cut(normalized.view())) {
    if (added_id) {
      append(encoding, *added_id, normalized.origin(span));
      continue;
    }
    const text::Words words = pre_tokenizer.apply(normalized, span);
    for (const Span word : words.spans) {
      for (const auto& [id, within] : encoder.encode(text::slice(words.text.view(), word))) {
        append(encoding, id, words.text.origin({word.begin + within.begin, word.begin + within.end}));
      }
    }
  }
}

Tokenizer Tokenizer::load(const fs::path& folder) { return load(folder, folder); }

Tokenizer Tokenizer::load(const fs::path& folder, const fs::path& model_folder,
                          const TokenizerFileSet& replaced) {
  const bool is_tekken =
      replaced.empty() && !has_entry(folder / "tokenizer.json") && has_vocabulary_file(folder);
  const TokenizerFileSet converted = is_tekken ? read_tokenizer_files(folder) : TokenizerFileSet();
  const TokenizerFileSet& files = is_tekken ? converted : replaced;
  auto parts = std::make_unique<Parts>(text::TokenizerFiles(folder, model_folder, files));
  parts->fingerprint = fingerprint_of(folder, model_folder, files);
  return Tokenizer(std::move(parts));
}

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Encoding Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  check_text(text);
  Encoding encoding;
  text::Bpe::Encoder encoder(parts_->model);
  if (add_special_tokens) {
    for (const int32_t id : parts_->post_processor.before) append(encoding, id, {});
  }
  for (const auto& [span, added_id] : parts_->raw_finder.cut(text)) {
    if (added_id) {
      append(encoding, *added_id, span);
    } else {
      parts_->encode_between(text, span, encoder, encoding);
    }
  }
  if (add_special_tokens) {
    for (const int32_t id : parts_->post_processor.after) append(encoding, id, {});
  }
  return encoding;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  text::Decoder::Tokens tokens;
  tokens.reserve(ids.size());
  for (const int32_t id : ids) {
    if (const auto added = parts_->added_spellings.find(id); added != parts_->added_spellings.end()) {
      if (!skip_special_tokens || !added->second.special) tokens.push_back(added->second.text);
    } else if (const std::string* const token = parts_->model.vocabulary().token(id)) {
      tokens.push_back(*token);
    }
  }
  return parts_->decoder.apply(std::move(tokens));
}

std::optional<int32_t> Tokenizer::bos_id() const { return parts_->bos_id; }
std::optional<int32_t> Tokenizer::eos_id() const { return parts_->eos_id; }
const std::map<std::string, std::string>& Tokenizer::special_tokens() const { return parts_->special_tokens; }
bool Tokenizer::is_added(int32_t id) const { return parts_->added_spellings.contains(id); }
bool Tokenizer::is_special(int32_t id) const {
  return is_added(id) && parts_->added_spellings.at(id).special;
}
int32_t Tokenizer::size() const { return parts_->size; }
const std::string& Tokenizer::fingerprint() const { return parts_->fingerprint; }

std::vector<std::string> tokenizer_file_names() {
  return {
      "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
      "merges.txt",     "tokenizer.model",       "chat_template.jinja",     text::kTekkenFile};
}

bool has_vocabulary_file(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(std::array{"tokenizer.json", text::kTekkenFile}, [&](const char* name) {
    return fs::exists(fs::symlink_status(folder / name, ignored));
  });
}

}  // namespace peftrun
