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

// Holds out the rows with the lowest keys. A key follows from the row's place in the files, so dropping other
// rows, with another max_length or tokenizer, hardly changes the choice. A row's examples stay together.
Datasets hold_out(const Corpus& corpus, const DataRequest& request) {
  const EvalData& eval = request.data.eval;
  const int64_t size = corpus.usable_rows();
  const int64_t count =
      eval.count ? *eval.count : std::max<int64_t>(1, std::llround(*eval.share * static_cast<double>(size)));
  if (count >= size) {
    throw InputError(
        "{}: holding out {} of {} leaves nothing to train on; hold out fewer, or give an evaluation file",
        describe_key(request.origins, "data.eval"), count, counted(size, "usable row"));
  }
  const uint64_t seed = derive_key(request.seed, "hold-out");
  const auto key_of = [&](int64_t row_number) { return derive_key(seed, row_number); };  // No two are equal.
  std::vector<uint64_t> keys(corpus.size());
  std::ranges::transform(corpus.row_numbers(), keys.begin(), key_of);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  std::ranges::nth_element(keys, keys.begin() + count);
  const auto is_held = [&](int64_t row_number) { return key_of(row_number) < keys[count]; };
  return {corpus.select(std::not_fn(is_held), Corpus::Repeats::kByFraction),
          corpus.select(is_held, Corpus::Repeats::kOnce)};
}

Dataset whole(const Corpus& corpus) {
  return corpus.select([](int64_t) { return true; }, Corpus::Repeats::kByFraction);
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
  log::info("{}: {}, {}, {}", name, counted(dataset.size(), "example"),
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
  std::vector<std::string> ignore = data.ignore;
  if (request.has_scorers) ignore.emplace_back(kAnswerField);  // They read it, so it is not lost.
  const EncodingRules rules{.tokenizer = text.tokenizer,
                            .chat_template = text.chat_template,
                            .vocabulary = limits.vocabulary,
                            .train_on = data.train_on,
                            .examples = request.examples,
                            .empty_system = data.empty_system && has_system_turn(text.chat_template),
                            .reasoning = data.reasoning,
                            .ignore = ignore,
                            .prefers_chat = text.prefers_chat,
                            .turn_markers = text.chat_template != nullptr ? turn_markers(*text.chat_template)
                                                                          : std::vector<std::string>()};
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
  workers.together([&] {
    datasets =
        data.eval.share || data.eval.count ? hold_out(train, request) : Datasets{whole(train), whole(eval)};
  });
  if (purpose == Purpose::kEvaluate) {
    datasets = {.eval = std::move(datasets.eval.empty() ? datasets.train : datasets.eval)};
  }
  datasets.train_counts = train.counts();
  datasets.eval_counts = eval.counts();
  datasets.is_cached = train_part.is_cached() && eval_part.is_cached();
  datasets.is_chat = train_part.is_chat();
  datasets.row_format = train_part.row_format();
  if (is_uncut) warn_of_long_examples(datasets, limits);
  if (request.has_scorers && !datasets.eval.empty()) {
    const bool has_own_files = eval.size() > 0;
    workers.together([&] {
      datasets.questions = std::make_shared<std::vector<Question>>(
          read_questions((has_own_files ? eval_part : train_part).sources(),
                         (has_own_files ? eval : train).rows_of(datasets.eval), request.most_questions));
    });
  }
  report("training data", datasets.train);
  report("evaluation data", datasets.eval);
  return datasets;
}

}  // namespace peftrun
