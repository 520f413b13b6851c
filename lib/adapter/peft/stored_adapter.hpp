#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "adapter/adapter_spec.hpp"
#include "adapter/peft/peft_config.hpp"

namespace peftrun {

struct Problem {
  enum class Severity {
    kWarning,
    kRepairable,  // An error in names or config alone.
    kError,
  };

  Severity severity;
  std::string message;    // The file, the fault, its likely cause and the remedy.
  std::string tensor;     // Its name in the file, if the problem has one.
  bool is_guess = false;  // Made without the model. check_fit() knows better.

  bool is_error() const { return severity != Severity::kWarning; }
};

constexpr std::string_view kForeignNames = "A wrapper or an adapter's name got into the names";

// An adapter's folder, from PEFT or from peftrun, with all that is wrong with it. train, eval, merge and
// inspect-adapter all read adapters through this.
struct StoredAdapter {
  fs::path folder;
  fs::path weights_file;
  std::optional<PeftConfig> config;  // Unset if it is missing or unreadable.
  StoredTensors tensors;
  AdapterSpec spec;  // Of the tensors that are sound, with the ranks and the type that they show.
  std::map<std::pair<std::string, Role>, std::string> names;  // Each module's tensors' names in the file.
  bool has_foreign_names = false;
  bool has_fused_experts = false;
  bool has_swapped_experts = false;  // Fused, in the order of PEFT before 0.19.
  // These three are known after check_fit().
  std::optional<bool> wants_fused_experts;  // PEFT reads no other layout in this family.
  bool has_other_class_names = false;       // See Family::has_text_class.
  bool has_refused_target = false;          // See is_refused_by_peft().
  std::vector<Problem> problems;

  // Whether a fused pair makes the transpose of its update, where its shapes do not tell.
  enum class Swapped { kBeforePeft019, kNever, kSincePeft019 };

  // Reads every tensor once. It throws for no fault of the files: those become problems.
  static StoredAdapter read(const fs::path& folder, Swapped swapped = Swapped::kBeforePeft019);

  // Adds the problems that it has with this model, which needs no weights.
  void check_fit(const ModelSpec& model);

  // Throws InputError with the first error, and otherwise logs the warnings.
  void require_sound() const;

  bool is_sound() const;
  // For Family::keeps_saved_names. In other families those are old names, which PEFT no longer finds.
  void accept_saved_names(const ModelSpec& model);
  // Whether it may be of such a family, for all that its tensors tell.
  bool may_have_saved_names() const;
  // Moves tensors to their modules' new paths, unless their place there is taken.
  void rename(const std::function<std::string(const std::string& path)>& new_path);
  void report(Problem::Severity severity, const std::string& tensor, const std::string& fault);
  // `path` has no such tensor, though it should. Nothing is added if one was there and was already found
  // faulty.
  void report_missing(const std::string& path, Role role);
};

// Whether the folder holds an adapter rather than a model.
bool is_adapter_folder(const fs::path& folder);

}  // namespace peftrun
