#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/random.hpp"
#include "text/span.hpp"
#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/flat_map.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace peftrun::text {

// Byte-pair encoding: a word starts as its characters, and the adjacent pair that comes first in the list of
// merges is joined until none is left.
class Bpe {
 public:
  static constexpr int32_t kNone = -1;

  struct Token {
    int32_t id;
    Span span;  // Within the word.
  };

  // Holds the buffers that one thread reuses from word to word.
  class Encoder {
   public:
    explicit Encoder(const Bpe& model) : model_(model) {}

    // Valid until the next call. Takes O(n log n) time, since a word can be a whole document.
    const std::vector<Token>& encode(std::string_view word);

   private:
    struct Links {
      int32_t previous;
      int32_t next;
    };
    struct Candidate {
      int32_t rank;
      int32_t left;
      int32_t merged_id;
      auto operator<=>(const Candidate&) const = default;
    };

    void spell(std::string_view word);
    void propose(int32_t left);
    void merge_all();

    const Bpe& model_;
    std::vector<Token> tokens_;  // One that was merged into its left neighbour has the id kNone.
    std::vector<Links> links_;
    std::vector<Candidate> heap_;
  };

  explicit Bpe(const JsonFields& model);
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    int32_t rank;
    int32_t merged_id;
  };
  struct PairHash {
    uint64_t operator()(uint64_t pair) const { return mix_bits(pair); }
  };

  void read_vocabulary(const JsonFields& vocab);
  void read_merges(const JsonFields& merges);
  const Merge* find_merge(int32_t left_id, int32_t right_id) const;
  int32_t character_id(std::string_view character, char32_t code) const;

  Vocabulary vocabulary_;
  FlatMap<uint64_t, Merge, PairHash> merges_;
  std::vector<int32_t> low_character_ids_;  // By code: spares the common characters a hash.
  std::array<int32_t, 256> byte_ids_{};     // Of <0x00> to <0xFF>; all kNone without byte_fallback.
  int32_t unknown_id_ = kNone;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
};

}  // namespace peftrun::text
