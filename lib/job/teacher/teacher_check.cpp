#include "job/teacher/teacher_check.hpp"

#include <algorithm>

#include "adapter/setup/fit.hpp"
#include "config/config.hpp"
#include "config/sections/model.hpp"
#include "core/console/log.hpp"
#include "core/files/file_digest.hpp"
#include "core/sha256.hpp"
#include "job/model_settings.hpp"
#include "job/teacher/vocabularies.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun {
namespace {

// Whether its units hold the checkpoint's own values. Only terms on linear layers run beside the weights.
bool keeps_base_weights(const FrozenModel& model) {
  return std::ranges::all_of(all_modules(model.sources().spec), [&](const Module& module) {
    return !model.is_replaced(module.weight()) && !model.is_replaced(module.bias()) &&
           (module.kind == Module::Kind::kLinear || model.terms(module).empty());
  });
}

bool can_share_units(const FrozenModel& one, const FrozenModel& other) {
  const ModelSpec& first = one.sources().spec;
  const ModelSpec& second = other.sources().spec;
  return first.vocabulary == second.vocabulary && first.tied_head == second.tied_head &&
         keeps_base_weights(one) && keeps_base_weights(other);
}

}  // namespace

TeacherCheck::TeacherCheck(const JobFiles& student, const Config& config)
    : config_folder_(student.teacher()->model_config()),
      student_folder_(student.model_config()),
      spec_(read_model_spec(config_folder_)) {
  const TeacherConfig teacher = *needs_of(config).teacher;
  place_ = describe_key(config.origins,
                        !teacher.path && teacher.adapter ? "distill.teacher_adapter" : "distill.teacher");
  const Quantization quantization = teacher.quantization.value_or(config.model->quantization);
  codec_ = spec_.quantized ? spec_.quantized->codec
                           : find_codec(name_of(quantization), config.model->double_quant);
  if (spec_.quantized && teacher.quantization && codec_->name != name_of(quantization)) {
    log::warn(
        "{} does not apply to a teacher that is already quantized, as {}; it runs on the stored weights",
        describe_key(config.origins, "distill.teacher_quantization"), spec_.quantized->describe());
  }
  has_students_base_ = fs::equivalent(config_folder_, student_folder_) &&
                       (spec_.quantized || quantization == config.model->quantization);

  std::vector<fs::path> folders = student.teacher()->base_adapters();
  if (const std::optional<fs::path>& adapter = student.teacher()->adapter()) folders.push_back(*adapter);
  ModelSpec resized = spec_;
  for (const fs::path& folder : folders)
    adapters_.read(folder, /*is_top=*/&folder == &folders.back(), resized);
  adapters_.drop_included();
  vocabulary_ = resized.vocabulary;
}

bool TeacherCheck::has_adapters_of(const InputAdapters& students) const {
  return adapters_.weights_fingerprint() == students.weights_fingerprint() &&
         adapters_.scales_fingerprint() == students.scales_fingerprint();
}

void TeacherCheck::require_other_than(const InputAdapters& students) const {
  if (!has_students_base_ || !has_adapters_of(students)) return;
  throw InputError(
      "{}: the teacher is the same model as the student at its start, so it has nothing to teach; give "
      "another model "
      "as distill.teacher, or another adapter as distill.teacher_adapter{}",
      place_,
      spec_.quantized || codec_ == &codecs::kDense
          ? ""
          : ", or set distill.teacher_quantization: none to win back what quantization lost");
}

void TeacherCheck::check_tokenizer(const std::vector<fs::path>& folders, const Tokenizer* student,
                                   int64_t student_rows) {
  std::optional<EditedTokenizer> own;
  if (!folders.empty()) {
    own = load_edited_tokenizer(stack_tokenizers(folders), config_folder_, {});
    tokenizer_bytes_ = 0;
    for (const auto& [name, content] : own->files) tokenizer_bytes_ += std::ssize(content);
  }
  require_same_vocabulary({student, student_rows}, {own ? &own->tokenizer : nullptr, vocabulary_}, place_);
}

void TeacherCheck::check_data(const Datasets& data, const JobShape& student) const {
  const ModelSpec& students = student.model.spec;
  int64_t longest = std::max(student.data.train.longest, student.data.eval.longest);
  if (students.ropes.empty()) longest = std::min(longest, students.max_positions);
  if (spec_.ropes.empty() && longest > spec_.max_positions) {
    throw InputError(
        "{}: the teacher has learned only {} positions, and an example may have {} tokens; lower "
        "data.max_length{}",
        place_, spec_.max_positions, longest, student.needs.samples() ? " or distill.max_tokens" : "");
  }
  if (students.vocabulary <= vocabulary_) return;
  for (const Dataset* dataset : {&data.train, &data.eval}) {
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const int32_t highest = std::ranges::max((*dataset)[i].input_ids);
      if (highest < vocabulary_) continue;
      throw InputError(
          "{}: the data has the token id {}, but the teacher's embedding has only {} rows; correct the data",
          place_, highest, vocabulary_);
    }
  }
}

// The newest adapter is attached as a job's own is, so that it leaves the units alone, and is fused.
TeacherSetup TeacherCheck::setup(PretrainedWeights weights, const FrozenModel& student,
                                 const ModelUnits& student_units, const Bind& bind) const {
  TeacherSetup teacher{.frozen = FrozenModel(std::move(weights))};
  for (const InputAdapter& adapter : adapters_.frozen())
    teacher.frozen.add(bind(adapter, teacher.frozen).changes);
  if (const InputAdapter* top = adapters_.top()) {
    teacher.adapter = bind(*top, teacher.frozen);
    teacher.adapter.dropout = 0;
    freeze_base_tensors(teacher.adapter, teacher.frozen);
  }
  teacher.frozen.resize_vocabulary(vocabulary_);
  teacher.units = ModelUnits::divide(teacher.frozen.frozen_weights(), &student_units);
  teacher.shares_base = has_students_base_ && can_share_units(teacher.frozen, student);
  return teacher;
}

// An adapter may hold a copy of the embedding. Without the weights that counts as a change, so this may plan
// for a second base that assemble() does without.
std::shared_ptr<const TeacherShape> TeacherCheck::shape(const JobShape& student) const {
  TeacherSetup teacher =
      setup(outline_weights(config_folder_, spec_), student.frozen, student.model, bind_to_model);
  const JobShape shape{.frozen = std::move(teacher.frozen),
                       .model = std::move(teacher.units),
                       .adapter = std::move(teacher.adapter),
                       .tokenizer_bytes = tokenizer_bytes_,
                       .trains = false,
                       .data = {.train = {.longest = student.data.train.longest},
                                .eval = {.longest = student.data.eval.longest}}};
  return std::make_shared<const TeacherShape>(TeacherShape{shape, teacher.shares_base, !has_students_base_});
}

void TeacherCheck::open_weights(const fs::path& folder) {
  weights_folder_ = folder;
  weights_ = PretrainedWeights::open(folder, spec_);
  Sha256 hash;
  for (const std::string& part :
       {weights_->fingerprint, config_fingerprint(config_folder_), adapters_.scales_fingerprint()})
    hash.add(part);
  for (const InputAdapter& adapter : adapters_.all()) hash.add(file_digest(adapter.weights_file));
  fingerprint_ = hash.finish();
}

TeacherSetup TeacherCheck::assemble(const ModelSetup& student, const InputAdapters& students,
                                    bool trains) const {
  TeacherSetup teacher = setup(*weights_, student.frozen, student.units,
                               [&](const InputAdapter& adapter, const FrozenModel& model) {
                                 return adapter.bind(model, *codec_, weights_folder_.string());
                               });
  teacher.storage = {codec_, student.storage.compute_dtype};
  if (has_students_base_ && !teacher.shares_base) {
    log::info(
        "a frozen adapter changes the base's embedding, norms or whole weights, so the teacher needs its own "
        "copy of the base");
  }
  if (trains && codec_ == student.storage.linear_codec && has_adapters_of(students) &&
      weights_->fingerprint == student.frozen.base().fingerprint &&
      config_fingerprint(config_folder_) == config_fingerprint(student_folder_))
    log::warn("{}: the teacher seems to be a copy of the student at its start, and then has nothing to teach",
              place_);
  return teacher;
}

std::vector<fs::path> TeacherCheck::folders() const {
  std::vector<fs::path> all{weights_folder_};
  for (const InputAdapter& adapter : adapters_.all()) all.push_back(adapter.folder);
  return all;
}

}  // namespace peftrun
