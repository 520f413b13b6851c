#include "run/output_folder.hpp"

#include <algorithm>
#include <random>
#include <ranges>

#include "adapter/peft/adapter_writer.hpp"
#include "config/sections/output.hpp"
#include "config/sections/tokenizer.hpp"
#include "core/console/log.hpp"
#include "core/files/file_digest.hpp"
#include "core/files/folders.hpp"
#include "core/files/home_folder.hpp"
#include "core/strings.hpp"
#include "formats/safetensors.hpp"
#include "merge/merged_folder.hpp"
#include "run/disk_space.hpp"
#include "run/resume.hpp"
#include "run/shared_names.hpp"

namespace peftrun {

OutputFolder::OutputFolder(const RunInfo& info, const BatchPlan& plan, bool overwrite)
    : info_(info),
      path_(info.config.output->dir),
      checkpoints_(path_),
      overwrite_(overwrite),
      earlier_(path_, {}) {
  steps_ = plan.steps();
  steps_per_epoch_ = plan.steps_per_epoch();
  check_writable_folder(path_);
  if (fs::exists(path_)) {
    refuse_inputs();
    lock_ = lock_folder(path_);
  }
  const std::optional<StoredRun> run = find_run();
  had_run_ = run.has_value();
  // Checkpoints that were copied here say nothing of the files beside them.
  if (run && fs::exists(path_ / kRunRecordFile)) earlier_ = ResultFiles(path_, run->files);
  const Resumption decision = decide_resumption(run, overwrite);
  if (decision == Resumption::kRefuse) refuse_other_run(*run);
  is_same_run_ = decision != Resumption::kStart && decision != Resumption::kReplace;
  if (decision == Resumption::kExtend) extended_from_ = run->files.final_step.value_or(run->steps);
  if (is_same_run_) {
    files_.tracking_id = run->files.tracking_id;
    finished_ = run->finished && earlier_.check_adapter() && decision == Resumption::kFinished;
    if (!finished_) choose_checkpoint(*run);
  }
  if (info.config.output->merged && !(finished_ && holds_whole_merge()))
    check_writable_folder(path_ / kMergedFolder);
  if (!overwrite) refuse_foreign_files();
  // No begin() follows, and a kill may have cut the recording of the merge short.
  if (finished_) {
    remove_abandoned_stages(path_);
    return;
  }
  check_writable_folder(checkpoints_.path());
  check_writable_folder(path_ / kEventsFolder);
  needed_bytes_ = check_disk_space(info, plan, checkpoints_.bytes());
}

void OutputFolder::refuse_other_run(const StoredRun& run) const {
  if (!run.tokenized_by) {
    throw InputError(
        "{}: it holds another run, which differs in\n  {}\nchoose another output.dir, or pass --overwrite "
        "to replace that run",
        path_.string(), join(run.differences, "\n  "));
  }
  const std::vector<int64_t> steps = checkpoints_.steps();
  throw InputError(
      "{}: the data now gives other tokens than when peftrun {} began the run there. Unless the files have "
      "changed, this release reads their rows differently, as its changelog says. To resume, either\n"
      "  set data.too_long=truncate or data.ignore='*' where that gives the earlier tokens, and the run "
      "resumes;\n"
      "  finish the run with peftrun {};\n"
      "  or choose another output.dir, where adapter.init_from={} trains on from its weights",
      path_.string(), *run.tokenized_by, *run.tokenized_by,
      (run.finished || steps.empty() ? path_ : checkpoints_.folder(steps.front())).string());
}

void OutputFolder::refuse_inputs() const {
  const std::string chat_template = info_.config.tokenizer->chat_template.value_or("");
  for (const std::string& name : claimed_files()) {
    std::error_code absent;
    if (!fs::equivalent(chat_template, path_ / name, absent)) continue;
    throw InputError("{}: tokenizer.chat_template is a file that the run would replace; copy it elsewhere",
                     chat_template);
  }
  std::set<fs::path> written = entries_of(checkpoints_.path());
  written.insert({path_, path_ / kMergedFolder});
  const auto is_replaced = [&](const fs::path& input) {
    return std::ranges::any_of(written, [&](const fs::path& folder) { return reads_from(input, folder); });
  };
  if (std::ranges::any_of(info_.inputs.teacher_folders, is_replaced))
    throw InputError(
        "{}: the run reads its teacher from there, and would replace it; choose another output.dir",
        path_.string());
  if (std::ranges::any_of(info_.inputs.folders, is_replaced)) {
    throw InputError(
        "{}: the run reads its model, tokenizer or first adapter from there, and would replace them; choose "
        "another output.dir",
        path_.string());
  }
}

// A checkpoint has the run's record too, so checkpoints that were copied into a new folder are enough.
std::optional<StoredRun> OutputFolder::find_run() const {
  if (std::optional<StoredRun> run = read_run_record(path_, info_, steps_)) return run;
  for (const int64_t step : checkpoints_.steps()) {
    if (!checkpoints_.damage(step)) return read_run_record(checkpoints_.folder(step), info_, steps_);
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
      const std::vector<std::string> differences = read_run_record(folder, info_, steps_)->differences;
      if (own_step != step) damage = fmt::format("it holds step {}", own_step);
      if (!differences.empty()) damage = "it is from another run: " + differences.front();
    }
    if (!damage) {
      step_to_resume_ = step;
      if (run.is_extended)
        log::info("the run now has {} steps, and its learning rate follows the longer schedule", steps_);
      return;
    }
    log::warn("{} is damaged, and is passed over: {}", folder.string(), *damage);
    damaged_steps_.push_back(step);
  }
  if (run.finished && run.is_extended) {
    throw InputError(
        "{}: the finished run there has no whole checkpoint to resume from; pass --overwrite to start "
        "afresh, "
        "or give it as adapter.init_from with another output.dir",
        path_.string());
  }
  log::info("{} holds no whole checkpoint of this run; starting it again", path_.string());
}

void OutputFolder::refuse_foreign_files() const {
  std::vector<std::string> foreign = finished_ ? std::vector<std::string>() : claimed_files();
  std::erase_if(foreign, [&](const std::string& name) {
    return !earlier_.is_users(name) ||
           (is_same_run_ && name == kModelCardFile && has_entry(path_ / kRunRecordFile));
  });
  if (info_.config.output->merged && !model_files_in(path_ / kMergedFolder).empty() &&
      !earlier_.owns_merge() && !(finished_ && earlier_.has_merge_of_adapter(/*must_be_whole=*/false)))
    foreign.emplace_back(kMergedFolder);
  if (!had_run_ && !checkpoints_.steps().empty()) foreign.emplace_back(kCheckpointsFolder);
  if (foreign.empty()) return;
  throw InputError(
      "{}: it holds {}, which peftrun did not write{} and which would be replaced or be loaded with the "
      "adapter; move {} elsewhere{}",
      path_.string(), join(foreign), had_run_ ? " for this run, or which has changed since," : "",
      foreign.size() == 1 ? "it" : "them",
      is_same_run_ ? "" : ", choose another output.dir, or pass --overwrite");
}

std::optional<fs::path> OutputFolder::checkpoint_to_resume() const {
  return step_to_resume_ ? std::optional(checkpoints_.folder(*step_to_resume_)) : std::nullopt;
}

std::vector<std::string> OutputFolder::own_files() const {
  std::vector<std::string> names{kAdapterWeightsFile, kAdapterConfigFile};
  for (const auto& [name, content] : info_.inputs.tokenizer_files) names.push_back(name);
  names.insert(names.end(), {kLossChartFile, kModelCardFile, kMetricsFile});
  return names;
}

// Loaders would take another model's or tokenizer's files for part of the result, so those must go too.
std::vector<std::string> OutputFolder::claimed_files() const {
  std::vector<std::string> names = own_files();
  for (const std::string& name : model_files_in(path_)) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (has_entry(path_ / kMergeRecordFile)) names.emplace_back(kMergeRecordFile);
  return names;
}

void OutputFolder::begin(const std::string& events) {
  const bool had_record = has_entry(path_ / kRunRecordFile);
  if (lock_.get() < 0) {
    fs::create_directories(path_);
    lock_ = lock_folder(path_);
    if (has_entry(path_ / kRunRecordFile)) {
      throw InputError("{}: another job wrote there while this one was loading; choose another output.dir",
                       path_.string());
    }
  }
  checkpoints_.remove_leftovers();
  remove_abandoned_stages(path_);
  files_ = {.names = own_files(), .checksums = Checksums(), .events = events, .tracking_id = tracking_id()};
  const auto is_remote = [](const std::string& tracker) { return tracker != "tensorboard"; };
  if (tracking_id().empty() && std::ranges::any_of(info_.config.output->report_to, is_remote)) {
    std::random_device random;
    files_.tracking_id = fmt::format("{:08x}{:08x}", random(), random());
  }
  if (step_to_resume_ && had_record) {  // An earlier result stays until the new one is saved.
    files_.checksums = earlier_.recorded().checksums;
    if (files_.checksums) {
      files_.checksums->erase(kMetricsFile);
      files_.checksums->erase(merge_record_name());
    }
  }
  // Staged first: a disk that takes no file must not cost the earlier run.
  StagedFile record(path_ / kRunRecordFile, run_record_text(info_, steps_, files_, /*finished=*/false));
  // A merge that this run will not make again stays with its adapter, or where the user has moved it.
  const bool merges = info_.config.output->merged;
  const bool is_merge_elsewhere = fs::is_symlink(path_ / kMergedFolder);
  if (extended_from_)
    earlier_.keep_copy(*extended_from_, checkpoints_.folder(*extended_from_), !merges && !is_merge_elsewhere);
  for (const int64_t step : damaged_steps_) checkpoints_.set_aside(step);
  if (!step_to_resume_) {
    for (const std::string& name : earlier_.recorded().names) {
      if (!stays(name)) earlier_.clear(name);
    }
    for (const int64_t step : checkpoints_.steps())
      had_run_ ? checkpoints_.remove(step) : checkpoints_.set_aside(step);
  }
  if (!earlier_.is_own(kMetricsFile)) set_aside(path_, kMetricsFile);
  if (merges || (!step_to_resume_ && !is_merge_elsewhere)) earlier_.remove_own_merge();
  earlier_.remove_events();
  record.commit();
  earlier_ = ResultFiles(path_, files_);
}

// The user's own words need not fit the new weights, unlike the other files.
bool OutputFolder::stays(const std::string& name) const {
  const bool replaces_all = overwrite_ && !is_same_run_;
  return name == kModelCardFile && !replaces_all && has_entry(path_ / name) && !earlier_.is_own(name);
}

std::vector<StagedFile> OutputFolder::stage_loadable(const fs::path& folder,
                                                     const AdapterSpec& adapter) const {
  std::vector<StagedFile> files = stage_adapter(folder, adapter, base_name(info_));
  info_.inputs.adapter_files.require_intact();
  for (const auto& [name, content] : info_.inputs.tokenizer_files)
    files.emplace_back(folder / name, abbreviate_home_in_config(name, content));
  return files;
}

fs::path OutputFolder::save_checkpoint(const Progress& progress, const std::map<std::string, Tensor>& state,
                                       const AdapterSpec& adapter, const std::string& metrics) const {
  checkpoints_.write(progress.step, [&](const fs::path& folder) {
    std::vector<StagedFile> files = stage_loadable(folder, adapter);
    files.push_back(stage_safetensors(folder / kStateFile, state));
    files.emplace_back(folder / kProgressFile, progress.text());
    files.emplace_back(folder / kMetricsFile, metrics);
    files.emplace_back(folder / kRunRecordFile,
                       run_record_text(info_, steps_, {.names = own_files(), .tracking_id = tracking_id()},
                                       /*finished=*/false));
    for (StagedFile& file : files) file.commit();
  });
  return checkpoints_.folder(progress.step);
}

void OutputFolder::remove_old_checkpoints(std::optional<int64_t> spared) const {
  const std::vector<int64_t> steps = checkpoints_.steps();
  for (const int64_t step : steps | std::views::drop(info_.config.output->keep)) {
    if (step != spared) checkpoints_.remove(step);
  }
}

void OutputFolder::save(const AdapterSpec& adapter, int64_t step, const std::string& loss_chart,
                        const std::string& model_card) {
  std::vector<StagedFile> files = stage_loadable(path_, adapter);
  files.emplace_back(path_ / kLossChartFile, loss_chart);
  if (stays(kModelCardFile)) {
    log::info("{} stays as it is, since it may hold your edits; it does not have this run's results",
              (path_ / kModelCardFile).string());
  } else {
    files.emplace_back(path_ / kModelCardFile, model_card);
  }
  Checksums checksums;
  const std::vector<std::string> names = own_files();
  for (size_t i = 0; i < files.size(); ++i) {
    const fs::path& staged = files[i].temporary_path();
    ensure(staged.filename().string().starts_with("." + names.at(i)),
           "files are staged in their listed order");
    checksums[names.at(i)] = file_digest(staged);
  }
  files_.checksums = checksums;
  // The record vouches for the files before they appear, so that a kill leaves none that seems the user's.
  StagedFile vouching(path_ / kRunRecordFile, run_record_text(info_, steps_, files_, /*finished=*/false));
  for (const std::string& name : claimed_files()) {
    if (name != kMetricsFile && !stays(name)) earlier_.clear(name);
  }
  vouching.commit();
  for (StagedFile& file : files) file.commit();
  files_.final_step = step;
  (*files_.checksums)[kMetricsFile] = file_digest(metrics_file());
  StagedFile(path_ / kRunRecordFile, run_record_text(info_, steps_, files_, /*finished=*/true)).commit();
}

}  // namespace peftrun
