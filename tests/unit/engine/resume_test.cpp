#include "run/resume.hpp"

#include <catch2/catch_test_macros.hpp>

namespace peftrun {

TEST_CASE("what a launch does with its output folder, without and with --overwrite") {
  using enum Resumption;
  const auto decisions = [](const std::optional<StoredRun>& stored) {
    return std::vector{decide_resumption(stored, false), decide_resumption(stored, true)};
  };
  const std::vector<std::string> other{"train.seed: 1 there, 2 here"};
  CHECK(decisions(std::nullopt) == std::vector{kStart, kStart});
  CHECK(decisions(StoredRun{}) == std::vector{kResume, kResume});
  CHECK(decisions(StoredRun{.is_extended = true}) == std::vector{kResume, kResume});
  CHECK(decisions(StoredRun{.finished = true}) == std::vector{kFinished, kReplace});
  CHECK(decisions(StoredRun{.finished = true, .is_extended = true}) == std::vector{kExtend, kReplace});
  CHECK(decisions(StoredRun{.differences = other}) == std::vector{kRefuse, kReplace});
  CHECK(decisions(StoredRun{.differences = other, .tokenized_by = "0.1.0"}) == std::vector{kRefuse, kRefuse});
  CHECK(decisions(StoredRun{.finished = true, .differences = other, .tokenized_by = "0.1.0"}) ==
        std::vector{kRefuse, kReplace});
}

}  // namespace peftrun
