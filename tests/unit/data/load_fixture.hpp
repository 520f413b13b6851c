#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "config/load.hpp"
#include "config/sections/tokenizer.hpp"
#include "core/files/files.hpp"
#include "core/files/scratch_folder.hpp"
#include "data/chat_setup.hpp"
#include "data/load.hpp"
#include "tests/refusal.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun {

using Catch::Matchers::ContainsSubstring;
using Ids = std::vector<int32_t>;
using Strings = std::vector<std::string>;
using Case = std::pair<std::string, std::string>;

constexpr int32_t kSkip = kIgnoreLabel;

// It adds BOS (0), and its EOS (1) is also its pad token.
constexpr const char* kTokenizerJson = R"({
  "added_tokens": [
    {"id": 0, "content": "<s>", "special": true, "normalized": false},
    {"id": 1, "content": "</s>", "special": true, "normalized": false}],
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
  "model": {
    "type": "BPE",
    "vocab": {"<s>": 0, "</s>": 1, "a": 2, "b": 3, "c": 4, "ab": 5, "4": 6, "0": 7, ".": 8},
    "merges": ["a b"]}})";

// Sends stderr to a file while it lives.
class LogCapture {
 public:
  explicit LogCapture(const fs::path& file) : saved_(::dup(STDERR_FILENO)) {
    ::dup2(Descriptor(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600)).get(), STDERR_FILENO);
  }
  ~LogCapture() { ::dup2(saved_.get(), STDERR_FILENO); }

 private:
  Descriptor saved_;
};

struct Job {
  ScratchFolder folder;
  ModelLimits limits{.vocabulary = 10'000, .max_positions = 64};
  Purpose purpose = Purpose::kTrain;
  int threads = 1;
  fs::path cache;
  bool has_tokenizer = true;
  bool prefers_chat = false;
  mutable TokenizerFileSet saved_files;  // What would go out with the adapter.
  std::string tokenizer_json = kTokenizerJson;
  std::string tokenizer_config = R"({"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"})";

  std::string file(const std::string& name, const std::string& rows) const {
    return folder.write(name, rows);
  }

  Config write_job(const std::string& rows, const Strings& overrides) const {
    const std::string yaml = "model: {path: m}\ndata:\n  train: " + file("rows.jsonl", rows);
    return load_config(folder.write("job.yaml", yaml), overrides);
  }

  Datasets load(const std::string& rows, const Strings& overrides = {}) const {
    folder.write("tokenizer.json", tokenizer_json);
    folder.write("tokenizer_config.json", tokenizer_config);
    const Tokenizer tokenizer = Tokenizer::load(folder.path());
    const Config config = write_job(rows, overrides);
    const LogCapture capture(folder.path() / "log");
    saved_files = read_tokenizer_files(folder.path());
    const std::optional<ChatTemplate> chat = load_chat_template(*config.tokenizer, config.origins, tokenizer,
                                                                folder.path(), "2025-03-07", saved_files);
    return load_datasets(DataRequest::of(config),
                         {has_tokenizer ? &tokenizer : nullptr, chat ? &*chat : nullptr, prefers_chat},
                         limits, purpose, {.threads = threads, .cache = cache});
  }

  std::string log() const { return read_file(folder.path() / "log"); }

  std::string error(const std::string& rows, const Strings& overrides = {}) const {
    return refusal_of([&] { load(rows, overrides); });
  }
};

inline Ids ids(const Dataset& dataset, int64_t i = 0) {
  return {dataset[i].input_ids.begin(), dataset[i].input_ids.end()};
}
inline Ids labels(const Dataset& dataset, int64_t i = 0) {
  return {dataset[i].labels.begin(), dataset[i].labels.end()};
}

// Row i starts with the id i. Every tenth has three tokens, and the others two.
inline std::string numbered_rows(int count, int first = 0) {
  std::string rows;
  for (int i = first; i < first + count; ++i)
    rows += fmt::format("{{\"input_ids\": [{}, 1{}]}}\n", i, i % 10 == 0 ? ", 1" : "");
  return rows;
}

inline Ids row_numbers(const Dataset& dataset) {
  Ids numbers;
  for (int64_t i = 0; i < dataset.size(); ++i) numbers.push_back(dataset[i].input_ids[0]);
  return numbers;
}

}  // namespace peftrun
