#include "text/tokenizer/bpe.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/tokenizer/steps/byte_alphabet.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

constexpr char32_t kLowCharacters = 0x800;

uint64_t pair_key(int32_t left_id, int32_t right_id) {
  return static_cast<uint64_t>(left_id) << 32U | static_cast<uint64_t>(right_id);
}

void check_supported(const JsonFields& model) {
  // Old files name no type. Of the models, only BPE has merges.
  const std::string type = model.text("type").value_or(model["merges"].present() ? "BPE" : "");
  if (type != "BPE") {
    throw unsupported(model, type.empty() ? "a model without merges" : fmt::format("the model '{}'", type),
                      "a BPE model");
  }
  if (model.number("dropout").value_or(0) != 0) {
    throw unsupported(model["dropout"], "BPE dropout", "dropout null");
  }
  for (const char* const key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    const std::string affix = model.text(key).value_or("");
    if (!affix.empty()) throw unsupported(model[key], fmt::format("the affix '{}'", affix), "none");
  }
}

// A merge is spelled "left right", or ["left", "right"] since tokens may hold spaces.
std::optional<std::pair<std::string_view, std::string_view>> halves_of(const Json& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.get_ref<const std::string&>();
    const size_t space = text.find(' ');
    if (space == std::string_view::npos || space != text.rfind(' ')) return std::nullopt;
    return {{text.substr(0, space), text.substr(space + 1)}};
  }
  if (!merge.is_array() || merge.size() != 2 || !merge[0].is_string() || !merge[1].is_string()) {
    return std::nullopt;
  }
  return {{merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()}};
}

}  // namespace

Bpe::Bpe(const JsonFields& model) {
  check_supported(model);
  read_vocabulary(model["vocab"]);
  read_merges(model["merges"]);
  fuse_unknown_ = model.flag("fuse_unk").value_or(false);
  whole_words_first_ = model.flag("ignore_merges").value_or(false);

  for (char32_t code = 0; code < kLowCharacters; ++code) {
    low_character_ids_.push_back(vocabulary_.id(to_utf8(code)).value_or(kNone));
  }
  byte_ids_.fill(kNone);
  if (model.flag("byte_fallback").value_or(false)) {
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = vocabulary_.id(fmt::format("<0x{:02X}>", byte)).value_or(kNone);
    }
  }
  if (const JsonFields unknown = model["unk_token"]; unknown.given()) {
    unknown_id_ = vocabulary_.id(unknown.as_text()).value_or(kNone);
    // Some files name one that they lack, which does no harm where every byte has a token.
    const auto has_token = [&](char32_t code) { return low_character_ids_[code] != kNone; };
    const bool can_occur =
        std::ranges::count(byte_ids_, kNone) > 0 && !std::ranges::all_of(kCharacterOfByte, has_token);
    if (unknown_id_ == kNone && can_occur) {
      throw malformed(unknown, fmt::format("'{}' is not in the vocabulary", unknown.as_text()));
    }
  }
}

// These two loops run a million times, so they make a JsonFields only to report an error.
void Bpe::read_vocabulary(const JsonFields& vocab) {
  vocabulary_.reserve(vocab.as_object().size());
  for (const auto& [token, id] : vocab.as_object().get_ref<const Json::object_t&>()) {
    const bool is_index = id.is_number_unsigned() && id.get<uint64_t>() <= kMaxTokenId;
    vocabulary_.add(token, is_index ? id.get<int32_t>() : token_id(vocab[token]));
  }
}

void Bpe::read_merges(const JsonFields& merges) {
  const Json& list = merges.as_list();
  merges_.reserve(list.size());
  std::string merged;
  for (size_t rank = 0; rank < list.size(); ++rank) {
    const auto halves = halves_of(list[rank]);
    if (!halves) throw malformed(merges.item(rank), R"(it must be "left right" or ["left", "right"])");
    const auto id_of = [&](std::string_view token) {
      const std::optional<int32_t> id = vocabulary_.id(token);
      if (!id)
        throw malformed(merges.item(rank),
                        fmt::format("it needs '{}', which is not in the vocabulary", token));
      return *id;
    };
    const int32_t left_id = id_of(halves->first);
    const int32_t right_id = id_of(halves->second);
    merged.assign(halves->first).append(halves->second);
    merges_.insert_or_assign(pair_key(left_id, right_id), {static_cast<int32_t>(rank), id_of(merged)});
  }
}

const Bpe::Merge* Bpe::find_merge(int32_t left_id, int32_t right_id) const {
  return merges_.find(pair_key(left_id, right_id));
}

int32_t Bpe::character_id(std::string_view character, char32_t code) const {
  return code < kLowCharacters ? low_character_ids_[code] : vocabulary_.id(character).value_or(kNone);
}

const std::vector<Bpe::Token>& Bpe::Encoder::encode(std::string_view word) {
  tokens_.clear();
  if (const auto id = model_.whole_words_first_ ? model_.vocabulary_.id(word) : std::nullopt) {
    tokens_.push_back({*id, {0, word.size()}});
  } else {
    spell(word);
    merge_all();
  }
  return tokens_;
}

// A character without a token becomes its bytes, else the unknown token, else nothing.
void Bpe::Encoder::spell(std::string_view word) {
  const auto byte_id = [&](char byte) { return model_.byte_ids_[static_cast<unsigned char>(byte)]; };
  bool after_unknown = false;
  tokens_.reserve(word.size());  // A word can be a whole document.
  for (size_t position = 0; position < word.size();) {
    const auto [code, size] = character_at(word, position);
    const std::string_view character = word.substr(position, size);
    const Span span{position, position + size};
    position = span.end;

    const bool fuses = std::exchange(after_unknown, false) && model_.fuse_unknown_;
    if (const int32_t id = model_.character_id(character, code); id != kNone) {
      tokens_.push_back({id, span});
    } else if (std::ranges::count(character, kNone, byte_id) == 0) {
      for (const char byte : character) tokens_.push_back({byte_id(byte), span});
    } else if (model_.unknown_id_ != kNone) {
      after_unknown = true;
      if (fuses) {
        tokens_.back().span.end = span.end;
      } else {
        tokens_.push_back({model_.unknown_id_, span});
      }
    }
  }
}

void Bpe::Encoder::propose(int32_t left) {
  if (left == kNone || links_[left].next == kNone) return;
  if (const Merge* merge = model_.find_merge(tokens_[left].id, tokens_[links_[left].next].id)) {
    heap_.push_back({merge->rank, left, merge->merged_id});
    std::ranges::push_heap(heap_, std::greater());
  }
}

void Bpe::Encoder::merge_all() {
  const auto count = static_cast<int32_t>(tokens_.size());
  links_.clear();
  links_.reserve(count);
  for (int32_t i = 0; i < count; ++i)
    links_.push_back({i > 0 ? i - 1 : kNone, i + 1 < count ? i + 1 : kNone});
  for (int32_t i = 0; i < count; ++i) propose(i);

  while (!heap_.empty()) {
    std::ranges::pop_heap(heap_, std::greater());
    const Candidate best = heap_.back();
    heap_.pop_back();

    // A candidate stays in the heap when one of its halves merges elsewhere.
    Token& left = tokens_[best.left];
    const int32_t right = links_[best.left].next;
    if (left.id == kNone || right == kNone) continue;
    const Merge* merge = model_.find_merge(left.id, tokens_[right].id);
    if (merge == nullptr || merge->merged_id != best.merged_id) continue;

    left = {best.merged_id, {left.span.begin, tokens_[right].span.end}};
    tokens_[right].id = kNone;
    const int32_t next = links_[right].next;
    links_[best.left].next = next;
    if (next != kNone) links_[next].previous = best.left;
    propose(links_[best.left].previous);
    propose(best.left);
  }
  std::erase_if(tokens_, [](const Token& token) { return token.id == kNone; });
}

}  // namespace peftrun::text
