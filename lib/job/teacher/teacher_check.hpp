#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/model_setup.hpp"
#include "job/input_adapters.hpp"
#include "job/job_files.hpp"
#include "planner/job_shape.hpp"

namespace peftrun {

// JobCheck's checks for the teacher, in the order of the files that they need. All are local work, for a
// phase, and throw InputError.
class TeacherCheck {
 public:
  // Reads its config and its adapters. `student` has a teacher, and `config` has been fitted to the student.
  TeacherCheck(const JobFiles& student, const Config& config);

  const ModelSpec& spec() const { return spec_; }
  // Refuses a teacher that is the student at its start, which has these adapters.
  void require_other_than(const InputAdapters& students) const;
  // `folders` are from JobFiles::fetch_tokenizer(). `student` may be null.
  void check_tokenizer(const std::vector<fs::path>& folders, const Tokenizer* student, int64_t student_rows);
  void check_data(const Datasets& data, const JobShape& student) const;
  std::shared_ptr<const TeacherShape> shape(const JobShape& student) const;

  void open_weights(const fs::path& folder);
  TeacherSetup assemble(const ModelSetup& student, const InputAdapters& students, bool trains) const;
  const std::string& fingerprint() const { return fingerprint_; }
  std::vector<fs::path> folders() const;

 private:
  using Bind = std::function<AdapterSpec(const InputAdapter&, const FrozenModel&)>;

  TeacherSetup setup(PretrainedWeights weights, const FrozenModel& student, const ModelUnits& student_units,
                     const Bind& bind) const;
  bool has_adapters_of(const InputAdapters& students) const;

  fs::path config_folder_;
  fs::path student_folder_;
  std::string place_;  // The setting that names it, for messages.
  ModelSpec spec_;
  int64_t vocabulary_ = 0;  // With its adapters' tokens.
  const Codec* codec_ = nullptr;
  bool has_students_base_ = false;  // The same files, quantized alike.
  InputAdapters adapters_;
  int64_t tokenizer_bytes_ = 0;
  fs::path weights_folder_;
  std::optional<PretrainedWeights> weights_;
  std::string fingerprint_;
};

}  // namespace peftrun
