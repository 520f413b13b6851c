#include "data/load.hpp"

#include <algorithm>
#include <cmath>

#include "config/sections/data.hpp"
#include "config/values/rows.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "core/strings.hpp"
#include "data/cache/cache_eviction.hpp"
#include "data/cache/token_cache.hpp"
#include "data/chat_setup.hpp"
#include "data/corpus.hpp"
#include "data/duplicates.hpp"
#include "data/formats/row_context.hpp"
#include "hub/hub.hpp"
#include "text/chat/chat_template.hpp"

namespace peftrun {
namespace {

// The sources of data.train or data.eval.
class Part {
 public:
  Part(const DataRequest& request, std::string_view key, Workers& workers, Hub& hub)
      : request_(request),
        key_(key),
        setting_(describe_key(request.origins, key)),
        workers_(workers),
        hub_(hub) {}

  std::span<const Source> sources() const { return sources_; }
  bool is_cached() const { return is_cached_; }
  bool is_chat() const { return !sources_.empty() && sources_.front().is_chat(); }
  std::string_view row_format() const {
    return sources_.empty() ? "" : sources_.front().files().front().format->name;
  }

  // Finds the files, and checks each with its first row.
  void open(std::span<const DataSource> entries, const SourceRules& rules) {
    for (const DataSource& entry : entries) {
      const SourceFiles files = find_files(entry);
      const uint64_t sample_key = derive_key(derive_key(request_.seed, key_), sources_.size());
      workers_.together([&] { sources_.emplace_back(entry, files, request_.data, rules, sample_key); });
      const auto is_completion = [](const Source::File& file) {
        return file.format->format == RowFormat::kCompletion;
      };
      if (request_.chose_template && entry.compose.empty() &&
          std::ranges::any_of(sources_.back().files(), is_completion)) {
        log::warn(
            "{}: completion rows do not go through tokenizer.chat_template; to make turns of them, set "
            "data.format: chat",
            entry.path);
      }
    }
  }

  Corpus read(const LoadOptions& options) {
    Corpus corpus;
    for (const Source& source : sources_) {
      const SourceTokens tokens = obtain_tokens(source, options.cache, workers_, options.threads);
      is_cached_ = is_cached_ && tokens.is_cached;
      workers_.together([&] { corpus.add(source, tokens.file); });
    }
    workers_.together([&] {
      if (corpus.size() > 0 || sources_.empty()) return;
      throw InputError(
          "{}: no row is left: {}; check that the rows have tokens to train on, or raise data.max_length",
          setting_, join(corpus.warnings(), "; "));
    });
    for (const std::string& warning : corpus.warnings()) log::warn("{}", warning);
    return corpus;
  }

 private:
  // Rank 0 chooses the commit. One rank on each host finds or downloads the files, and tells the others.
  SourceFiles find_files(const DataSource& entry) {
    std::string commit;
    workers_.together([&] {
      if (workers_.rank() == 0) commit = resolve_source(entry, hub_);
    });
    commit = workers_.exchange(commit).front();
    std::string found;
    workers_.together([&] {
      if (workers_.is_leader())
        found = find_source_files(entry, key_ == "data.eval", setting_, hub_, commit).serialize();
    });
    return SourceFiles::parse(workers_.exchange(found)[workers_.leader()]);
  }

  const DataRequest& request_;
  std::string_view key_;
  std::string setting_;
  Workers& workers_;
  Hub& hub_;
  std::vector<Source> sources_;
  bool is_cached_ = true;
};

// Holds out those of the kept rows that have the lowest keys. A key follows from the row's place in the
// files, so dropping other rows, with another max_length or tokenizer, hardly changes the choice. A row's
// examples stay together.
RowFilter hold_out(const Corpus& corpus, const RowFilter& is_kept, const DataRequest& request) {
  const uint64_t seed = derive_key(request.seed, "hold-out");
  const auto key_of = [seed](int64_t row_number) {
    return derive_key(seed, row_number);
  };  // No two are equal.
  std::vector<uint64_t> keys;
  for (const int64_t row_number : corpus.row_numbers()) {
    if (is_kept(row_number)) keys.push_back(key_of(row_number));
  }
  keys.erase(std::ranges::unique(keys).begin(), keys.end());

  const EvalData& eval = request.data.eval;
  const int64_t size = std::ssize(keys);
  const int64_t count =
      eval.count ? *eval.count : std::max<int64_t>(1, std::llround(*eval.share * static_cast<double>(size)));
  if (count >= size) {
    throw InputError(
        "{}: holding out {} of {} leaves nothing to train on; hold out fewer, or give an evaluation file",
        describe_key(request.origins, "data.eval"), count, counted(size, "usable row"));
  }
  std::ranges::nth_element(keys, keys.begin() + count);
  return [=, limit = keys[count]](int64_t row_number) {
    return is_kept(row_number) && key_of(row_number) < limit;
  };
}

// Duplicates are dropped first, so that no held-out row leaves a copy behind, and `fraction` still repeats.
Datasets choose_rows(const Corpus& train, const Corpus& eval, const DataRequest& request) {
  using Repeats = Corpus::Repeats;
  const bool drops = request.data.drop_duplicates;
  const Duplicates duplicates(train, eval);
  Datasets data{.train_counts = train.counts(), .eval_counts = eval.counts()};
  duplicates.report(drops, data);

  const RowFilter is_kept = [&](int64_t row) { return !drops || duplicates.is_first_in_train(row); };
  const RowFilter is_held =
      request.data.eval.share || request.data.eval.count ? hold_out(train, is_kept, request) : nullptr;
  data.train = train.select([&](int64_t row) { return is_kept(row) && !(is_held && is_held(row)); },
                            Repeats::kByFraction);
  data.eval = is_held ? train.select(is_held, Repeats::kOnce)
                      : eval.select([&](int64_t row) { return !drops || duplicates.is_first_in_eval(row); },
                                    Repeats::kByFraction);
  if (data.train.empty() && train.size() > 0) {
    throw InputError(
        "{}: every row of data.train is in data.eval too, so none is left; give other evaluation data",
        describe_key(request.origins, "data.drop_duplicates"));
  }
  if (!drops && !data.eval.empty()) data.overlap = duplicates.report_overlap(is_held);
  return data;
}

std::vector<int64_t> each_once(std::vector<int64_t> rows) {
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

std::shared_ptr<const PromptRows> read_prompt_rows(const Part& part, const Corpus& corpus,
                                                   const Dataset& prompts) {
  std::vector<int64_t> of_example = corpus.rows_of(prompts);
  const std::vector<int64_t> rows = each_once(of_example);
  for (int64_t& row : of_example) row = std::ranges::lower_bound(rows, row) - rows.begin();
  return std::make_shared<PromptRows>(read_questions(part.sources(), rows, std::nullopt),
                                      std::move(of_example));
}

// A bad answer is no right one to compare the model's with.
std::vector<int64_t> rows_to_ask(const Corpus& corpus, const Dataset& held_out, const DataRequest& request) {
  const std::vector<int64_t> all = corpus.rows_of(held_out);
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < held_out.size(); ++i) {
    if (!held_out[i].is_bad()) rows.push_back(all[i]);
  }
  if (!rows.empty()) return each_once(std::move(rows));
  throw InputError(
      "{}: every held-out row is labelled bad, so none has a right answer; hold out good ones too",
      describe_key(request.origins, "eval.scorers"));
}

void warn_of_long_examples(const Datasets& datasets, const ModelLimits& limits) {
  int64_t longest = 0;
  for (const Dataset* dataset : {&datasets.train, &datasets.eval}) {
    for (int64_t i = 0; i < dataset->size(); ++i)
      longest = std::max(longest, (*dataset)[i].longest_sequence());
  }
  if (limits.max_positions > 0 && longest > limits.max_positions) {
    log::warn(
        "the longest example has {} tokens, above the model's limit of {} positions; set data.max_length",
        longest, limits.max_positions);
  }
}

void report(std::string_view name, const Dataset& dataset) {
  if (dataset.empty()) return;
  if (dataset.total_labels() == 0)
    return log::info("{}: {}, {}", name, counted(dataset.size(), "prompt"),
                     counted(dataset.total_tokens(), "token"));
  const int64_t bad = dataset.bad_examples();
  log::info("{}: {}{}, {}, {}", name, counted(dataset.size(), "example"),
            dataset.has_feedback() ? fmt::format(" ({} good, {} bad)", dataset.size() - bad, bad) : "",
            counted(dataset.total_tokens(), "token"), counted(dataset.total_labels(), "trained token"));
}

}  // namespace

int64_t max_length(const DataConfig& config, const ModelLimits& limits) {
  constexpr int64_t kDefault = 2048;
  return config.max_length.value_or(limits.max_positions > 0 ? std::min(kDefault, limits.max_positions)
                                                             : kDefault);
}

Datasets load_datasets(const DataRequest& request, const TextTools& text, const ModelLimits& limits,
                       Purpose purpose, const LoadOptions& options) {
  const DataConfig& data = request.data;
  const EncodingRules rules{.tokenizer = text.tokenizer,
                            .chat_template = text.chat_template,
                            .vocabulary = limits.vocabulary,
                            .train_on = data.train_on,
                            .examples = request.examples,
                            .empty_system = data.empty_system && has_system_turn(text.chat_template),
                            .reasoning = data.reasoning,
                            .ignore = data.ignore,
                            .prefers_chat = text.prefers_chat,
                            .turn_markers = text.chat_template != nullptr ? turn_markers(*text.chat_template)
                                                                          : std::vector<std::string>(),
                            .reads_answer = request.has_scorers || request.has_rewards};
  const bool is_uncut = data.max_length == kNoMaxLength;
  if (limits.max_positions > 0 && !is_uncut && max_length(data, limits) > limits.max_positions) {
    log::warn("{}: {} is above the model's limit of {} positions",
              describe_key(request.origins, "data.max_length"), *data.max_length, limits.max_positions);
  }
  const SourceRules source_rules{rules, max_length(data, limits), data.too_long};
  Hub hub;
  Workers alone;
  Workers& workers = options.workers != nullptr ? *options.workers : alone;
  int64_t limit = 0;
  workers.together([&] { limit = cache_limit(); });

  // Every file is opened first: a mistake in the last should not wait for the others to be tokenized.
  Part train_part(request, "data.train", workers, hub);
  Part eval_part(request, "data.eval", workers, hub);
  if (purpose == Purpose::kTrain || data.eval.sources.empty()) train_part.open(data.train, source_rules);
  eval_part.open(data.eval.sources, source_rules);

  const Corpus train = train_part.read(options);
  const Corpus eval = eval_part.read(options);
  workers.together([&] {  // Last, when the job holds all of its own files.
    if (workers.is_leader()) trim_cache(options.cache, limit);
  });
  Datasets datasets;
  workers.together([&] { datasets = choose_rows(train, eval, request); });
  if (purpose == Purpose::kEvaluate) {
    if (datasets.eval.empty()) datasets.eval = std::move(datasets.train);
    datasets.train = {};
  }
  datasets.is_cached = train_part.is_cached() && eval_part.is_cached();
  datasets.is_chat = train_part.is_chat();
  datasets.row_format = train_part.row_format();
  datasets.max_length = is_uncut && limits.max_positions > 0 ? limits.max_positions : source_rules.max_length;
  if (is_uncut) warn_of_long_examples(datasets, limits);
  const Part& held_part = eval.size() > 0 ? eval_part : train_part;
  const Corpus& held = eval.size() > 0 ? eval : train;
  if (request.has_scorers && request.most_questions != 0 && !datasets.eval.empty()) {
    workers.together([&] {
      datasets.questions = std::make_shared<std::vector<Question>>(read_questions(
          held_part.sources(), rows_to_ask(held, datasets.eval, request), request.most_questions));
    });
  }
  if (request.has_rewards) {
    workers.together([&] {
      datasets.train_rows = read_prompt_rows(train_part, train, datasets.train);
      datasets.eval_rows = read_prompt_rows(held_part, held, datasets.eval);
    });
  }
  report("training data", datasets.train);
  report("evaluation data", datasets.eval);
  return datasets;
}

}  // namespace peftrun
