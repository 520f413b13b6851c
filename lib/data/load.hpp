#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "data/dataset.hpp"
#include "data/questions.hpp"
#include "data/request.hpp"

namespace peftrun {

class ChatTemplate;
class Workers;
class Tokenizer;

// Either is null if the model has none. Without a tokenizer, only `tokens` rows work.
struct TextTools {
  const Tokenizer* tokenizer = nullptr;
  const ChatTemplate* chat_template = nullptr;
  // The adapter that is built on was trained on chats, so plain prompts and answers become turns too.
  bool prefers_chat = false;
};

struct ModelLimits {
  int64_t vocabulary{};     // Rows of the embedding.
  int64_t max_positions{};  // 0 if the model states no limit.
};

// data.max_length, with `auto` resolved.
int64_t max_length(const DataConfig& config, const ModelLimits& limits);

enum class Purpose {
  kTrain,     // Fills `train`, and `eval` where data.eval is set.
  kEvaluate,  // Fills only `eval`: with data.eval, or data.train where that is unset.
};

struct RowCounts {
  int64_t truncated = 0;
  int64_t dropped = 0;
  int64_t split = 0;       // Rows that data.max_length cut into several examples.
  int64_t duplicates = 0;  // Rows that equal an earlier one, whether or not they are dropped.
};

struct Datasets {
  Dataset train;
  Dataset eval;
  // The rows of `eval`, if the request has scorers.
  std::shared_ptr<const std::vector<Question>> questions;
  // Those of both, if it has rewards.
  std::shared_ptr<const PromptRows> train_rows;
  std::shared_ptr<const PromptRows> eval_rows;
  RowCounts train_counts;  // Over all the rows of data.train, held-out ones included.
  RowCounts eval_counts;   // Over those of data.eval's own files.
  int64_t overlap = 0;     // Held-out rows that equal a row which is trained on.
  // The most tokens of a sequence: data.max_length, or where that is `none`, any limit of the model's.
  int64_t max_length = kNoMaxLength;
  bool is_cached = true;   // Whether a later job will find all the tokens.
  bool is_chat = false;    // Whether data.train's first row went through the chat template.
  std::string row_format;  // The format's name for data.train's first file; empty if that was not read.
};

struct LoadOptions {
  int threads = 1;
  Workers* workers = nullptr;   // Null for a rank alone.
  std::filesystem::path cache;  // Empty for none.
};

// Finds, downloads and tokenizes the config's data, in file order. Every example but a prompt has a trained
// token. Neither the result nor the first error depends on the options. All the workers must call it, outside
// a phase. Throws InputError, or RunError if the network or the disk fails.
Datasets load_datasets(const DataRequest& request, const TextTools& text, const ModelLimits& limits,
                       Purpose purpose, const LoadOptions& options = {});

}  // namespace peftrun
