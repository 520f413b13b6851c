#include "run/resume.hpp"

namespace peftrun {

Resumption decide_resumption(const std::optional<StoredRun>& stored, bool overwrite) {
  if (!stored) return Resumption::kStart;
  // A script may pass --overwrite at every launch, and neither that nor an upgrade must cost an unfinished
  // run.
  if (!stored->differences.empty())
    return overwrite && (stored->finished || !stored->tokenized_by) ? Resumption::kReplace
                                                                    : Resumption::kRefuse;
  if (!stored->finished) return Resumption::kResume;
  if (overwrite) return Resumption::kReplace;
  return stored->is_extended ? Resumption::kExtend : Resumption::kFinished;
}

}  // namespace peftrun
