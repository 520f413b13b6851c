#include "train/output_folder.hpp"

#include <algorithm>
#include <ranges>

#include "adapter/adapter_writer.hpp"
#include "core/folders.hpp"
#include "core/log.hpp"
#include "core/strings.hpp"
#include "formats/safetensors.hpp"
#include "merge/merge.hpp"
#include "merge/merged_weights.hpp"
#include "train/disk_space.hpp"
#include "train/loss_chart.hpp"
#include "train/model_card.hpp"

namespace peftrun {
namespace {

constexpr const char* kModelCardFile = "README.md";

// A relative path would mean something else wherever the adapter is loaded from.
BaseName base_name(const Job& job) {
  const ModelConfig& model = job.config.model;
  return {fs::is_directory(model.path) ? fs::absolute(model.path).lexically_normal().string() : model.path,
          model.revision, &job.model.spec};
}

}  // namespace

OutputFolder::OutputFolder(const Job& job, bool overwrite)
    : job_(job), path_(job.config.output.dir), checkpoints_(path_) {
  const BatchPlan plan(job.data.train, job.config.train, job.config.data.shuffle);
  steps_ = plan.steps();
  check_writable_folder(path_);
  if (fs::exists(path_)) {
    refuse_inputs();
    lock_ = lock_folder(path_);
  }
  if (const std::optional<StoredRun> run = find_run()) {
    had_run_ = true;
    // Checkpoints that were copied here say nothing of the files beside them.
    if (fs::exists(path_ / kRunRecordFile)) earlier_files_ = run->files;
    if (!run->differences.empty() && !overwrite) {
      throw InputError(
          "{}: it holds another run, which differs in\n  {}\nchoose another output.dir, or pass --overwrite "
          "to replace that run",
          path_.string(), join(run->differences, "\n  "));
    }
    if (run->differences.empty() && !(run->finished && overwrite)) {
      finished_ = run->finished && !run->is_extended && fs::exists(path_ / kAdapterWeightsFile) &&
                  fs::exists(path_ / kAdapterConfigFile);
      if (!finished_) choose_checkpoint(*run);
    }
  }
  if (!overwrite) refuse_foreign_files();
  if (finished_) return;
  check_writable_folder(checkpoints_.path());
  check_writable_folder(events_folder());
  check_disk_space(job, plan, checkpoints_.bytes());
}

void OutputFolder::refuse_inputs() const {
  const std::string chat_template = job_.config.tokenizer.chat_template.value_or("");
  for (const std::string& name : own_files()) {
    std::error_code absent;
    if (!fs::equivalent(chat_template, path_ / name, absent)) continue;
    throw InputError("{}: tokenizer.chat_template is a file that the run would replace; copy it elsewhere",
                     chat_template);
  }
  for (const fs::path& input : job_.input_folders) {
    const auto is_same = [&](const fs::path& read, const fs::path& written) {
      return fs::exists(input) && fs::exists(written) && fs::equivalent(read, written);
    };
    if (!is_same(input, path_) && !is_same(input, path_ / kMergedFolder) &&
        !is_same(input / "..", checkpoints_.path()))
      continue;
    throw InputError(
        "{}: the run reads its model, tokenizer or first adapter from there, and would replace them; choose "
        "another output.dir",
        path_.string());
  }
}

// A checkpoint has the run's record too, so checkpoints that were copied into a new folder are enough.
std::optional<StoredRun> OutputFolder::find_run() const {
  if (std::optional<StoredRun> run = read_run_record(path_, job_, steps_)) return run;
  for (const int64_t step : checkpoints_.steps()) {
    if (!checkpoints_.damage(step)) return read_run_record(checkpoints_.folder(step), job_, steps_);
  }
  return std::nullopt;
}

void OutputFolder::choose_checkpoint(const StoredRun& run) {
  for (const int64_t step : checkpoints_.steps()) {
    const fs::path folder = checkpoints_.folder(step);
    std::optional<std::string> damage = checkpoints_.damage(step);
    if (!damage) {
      const fs::path file = folder / kProgressFile;
      const int64_t own_step = Progress::parse(read_file(file), file.string()).step;
      const std::vector<std::string> differences = read_run_record(folder, job_, steps_)->differences;
      if (own_step != step) damage = fmt::format("it holds step {}", own_step);
      if (!differences.empty()) damage = "it is from another run: " + differences.front();
    }
    if (!damage) {
      step_to_continue_ = step;
      if (run.is_extended)
        log::info("the run now has {} steps, and its learning rate follows the longer schedule", steps_);
      return;
    }
    log::warn("{} is damaged, and is passed over: {}", folder.string(), *damage);
    damaged_steps_.push_back(step);
  }
  if (run.finished && run.is_extended) {
    throw InputError(
        "{}: the finished run there has no whole checkpoint to go on from; pass --overwrite to start afresh, "
        "or give it as adapter.init_from with another output.dir",
        path_.string());
  }
  log::info("{} holds no whole checkpoint of this run; starting it again", path_.string());
}

void OutputFolder::refuse_foreign_files() const {
  std::vector<std::string> foreign = own_files();
  if (job_.config.output.merged && !holds_merged_model(path_ / kMergedFolder))
    foreign.emplace_back(kMergedFolder);
  if (!had_run_ && !checkpoints_.steps().empty()) foreign.emplace_back(kCheckpointsFolder);
  std::erase_if(foreign, [&](const std::string& name) {
    return !fs::exists(path_ / name) || std::ranges::count(earlier_files_, name) > 0;
  });
  if (foreign.empty()) return;
  throw InputError(
      "{}: it holds {}, which peftrun did not write and would replace; choose another output.dir, or pass "
      "--overwrite",
      path_.string(), join(foreign));
}

std::optional<fs::path> OutputFolder::checkpoint_to_continue() const {
  return step_to_continue_ ? std::optional(checkpoints_.folder(*step_to_continue_)) : std::nullopt;
}

std::vector<std::string> OutputFolder::own_files() const {
  std::vector<std::string> names{kAdapterWeightsFile, kAdapterConfigFile, kModelCardFile, kLossChartFile,
                                 kMetricsFile};
  for (const auto& [name, content] : job_.tokenizer_files) names.push_back(name);
  return names;
}

void OutputFolder::begin() {
  if (lock_.get() < 0) {
    fs::create_directories(path_);
    lock_ = lock_folder(path_);
    if (fs::exists(path_ / kRunRecordFile)) {
      throw InputError("{}: another job wrote there while this one was loading; choose another output.dir",
                       path_.string());
    }
  }
  checkpoints_.remove_leftovers();
  remove_abandoned_stages(path_);
  // Staged first: a disk that takes no file must not cost the earlier run.
  StagedFile record(path_ / kRunRecordFile, run_record_text(job_, steps_, own_files(), /*finished=*/false));
  for (const int64_t step : damaged_steps_) checkpoints_.set_aside(step);
  if (!step_to_continue_) {
    for (const std::string& name : earlier_files_) fs::remove(path_ / name);
    for (const int64_t step : checkpoints_.steps())
      had_run_ ? checkpoints_.remove(step) : checkpoints_.set_aside(step);
  }
  if (had_run_) remove_merged_model(path_ / kMergedFolder);
  record.commit();
}

std::vector<StagedFile> OutputFolder::stage_loadable(const fs::path& folder,
                                                     const AdapterSpec& adapter) const {
  std::vector<StagedFile> files = stage_adapter(folder, adapter, base_name(job_));
  for (const auto& [name, content] : job_.tokenizer_files) files.emplace_back(folder / name, content);
  return files;
}

fs::path OutputFolder::save_checkpoint(const Progress& progress, const NamedTensors& state,
                                       const AdapterSpec& adapter, const History& history) const {
  checkpoints_.write(progress.step, [&](const fs::path& folder) {
    std::vector<StagedFile> files = stage_loadable(folder, adapter);
    files.push_back(stage_safetensors(folder / kStateFile, state));
    files.emplace_back(folder / kProgressFile, progress.text());
    files.emplace_back(folder / kMetricsFile, history.lines);
    files.emplace_back(folder / kRunRecordFile,
                       run_record_text(job_, steps_, own_files(), /*finished=*/false));
    for (StagedFile& file : files) file.commit();
  });

  const OutputConfig& config = job_.config.output;
  const std::vector<int64_t> steps = checkpoints_.steps();
  const std::optional<int64_t> best = history.best_step(
      [&](int64_t step) { return config.keep_best && std::ranges::count(steps, step) > 0; });
  for (const int64_t step : steps | std::views::drop(config.keep)) {
    if (step != best) checkpoints_.remove(step);
  }
  return checkpoints_.folder(progress.step);
}

void OutputFolder::save(const AdapterSpec& adapter, const History& history) {
  std::vector<StagedFile> files = stage_loadable(path_, adapter);
  files.emplace_back(path_ / kModelCardFile, model_card(job_, adapter, history));
  files.emplace_back(path_ / kLossChartFile, loss_chart(history));
  files.emplace_back(path_ / kRunRecordFile, run_record_text(job_, steps_, own_files(), /*finished=*/true));
  for (StagedFile& file : files) file.commit();
}

}  // namespace peftrun
