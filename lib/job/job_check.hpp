#pragma once

#include "job/input_adapters.hpp"
#include "job/job.hpp"
#include "job/job_files.hpp"
#include "job/teacher/teacher_check.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun {

// The checks of a job, in the order of the files that they need. They fill in the job, which must outlive
// this, as must the files. All but read_data() are local work, for a phase.
class JobCheck {
 public:
  JobCheck(Job& job, const JobFiles& files, Purpose purpose);
  // Goes on from here, before assemble(), with a copy of the job whose config is one of its sweep's trials.
  JobCheck for_trial(Job& trial) const;

  void read_configs();
  void read_tokenizer(const std::vector<fs::path>& folders, const std::string& today);
  void check_teacher_tokenizer(const std::vector<fs::path>& folders);
  // All ranks must call it, outside a phase: they share the work.
  void read_data(World& world, int threads);
  // For a job that trains nothing, and so has no embeddings for new tokens.
  void read_other_input(const ReadInput& read_input) const;
  // Without the weights' files, so that a job which cannot fit is refused before they are downloaded.
  JobShape shape(bool has_data) const;
  // Has assemble() attach the newest frozen adapter's LoRA or DoRA on linear layers as the job's own adapter,
  // since only that is fused into the base's matmuls.
  void fuse_newest_adapter() { fuses_newest_ = true; }
  void open_weights(const fs::path& weights_folder);
  void open_teacher_weights(const fs::path& weights_folder) { teacher_->open_weights(weights_folder); }
  void assemble();

  std::optional<Tokenizer> take_tokenizer();

 private:
  TextTools text_tools() const;
  bool builds_on_chat() const;
  AdapterSpec bind(const InputAdapter& adapter) const;
  void check_adapter() const;
  void prepare_reference();
  void prepare_generation();
  void prepare_sampling();
  void announce_result() const;
  void prepare_teacher();

  Job* job_;
  const JobFiles& files_;
  bool trains_;
  Needs needs_;
  bool prefers_chat_ = false;
  bool fuses_newest_ = false;
  ModelSpec spec_;
  ModelSpec resized_;  // With the vocabulary that the adapters and new tokens give it.
  InputAdapters adapters_;
  std::optional<EditedTokenizer> edited_;
  std::optional<ChatTemplate> chat_;
  std::vector<int64_t> new_ids_;
  std::optional<PretrainedWeights> weights_;
  std::optional<TeacherCheck> teacher_;
};

}  // namespace peftrun
