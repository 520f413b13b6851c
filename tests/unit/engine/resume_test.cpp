#include "run/resume.hpp"

#include <catch2/catch_test_macros.hpp>

namespace peftrun {

TEST_CASE("what a launch does with its output folder, without and with --overwrite") {
  using enum Resumption;
  const auto decides = [](const std::optional<StoredRun>& stored, Resumption plain, Resumption overwriting) {
    return decide_resumption(stored, false) == plain && decide_resumption(stored, true) == overwriting;
  };
  const std::vector<std::string> other{"train.seed: 1 there, 2 here"};
  CHECK(decides(std::nullopt, kStart, kStart));
  CHECK(decides(StoredRun{}, kResume, kResume));
  CHECK(decides(StoredRun{.is_extended = true}, kResume, kResume));
  CHECK(decides(StoredRun{.finished = true}, kFinished, kReplace));
  CHECK(decides(StoredRun{.finished = true, .is_extended = true}, kExtend, kReplace));
  CHECK(decides(StoredRun{.differences = other}, kRefuse, kReplace));
  CHECK(decides(StoredRun{.differences = other, .tokenized_by = "0.1.0"}, kRefuse, kRefuse));
  CHECK(
      decides(StoredRun{.finished = true, .differences = other, .tokenized_by = "0.1.0"}, kRefuse, kReplace));
}

}  // namespace peftrun
