#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "adapter/change.hpp"
#include "comm/liveness/idle_clock.hpp"
#include "comm/liveness/monitor.hpp"
#include "comm/liveness/watchdog.hpp"
#include "comm/placement/cores.hpp"
#include "comm/placement/placement.hpp"
#include "config/sections/train.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/random.hpp"
#include "core/units.hpp"
#include "device/host_arena.hpp"
#include "doctor/compare.hpp"
#include "formats/safetensors.hpp"
#include "optim/loss_scale.hpp"
#include "optim/schedule.hpp"

namespace peftrun {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("ranks share a host's cores") {
  const Cores all{{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  SECTION("mpirun's one core each is widened") {
    const std::vector<Cores> bound{{{0, 4}}, {{1, 5}}};
    CHECK(share_cores(bound, all, 0).cores == Cores{{0, 4}, {1, 5}});
    CHECK(share_cores(bound, all, 1).cores == Cores{{2, 6}, {3, 7}});
    CHECK(share_cores(bound, all, 1).threads == 2);
    CHECK(share_cores({bound.data(), 1}, all, 0).threads == 4);
  }
  SECTION("a wider binding stays") {
    const std::vector<Cores> bound{{{2, 6}, {3, 7}}};
    CHECK(share_cores(bound, all, 0).cores == bound[0]);
  }
  SECTION("unbound ranks divide the threads, and get at least one") {
    CHECK(share_cores(std::vector(2, all), all, 1).threads == 2);
    CHECK(share_cores(std::vector(5, all), all, 4).threads == 1);
  }
}

TEST_CASE("the host arena reuses and joins freed blocks, and live ones never overlap") {
  HostArena arena;
  void* first = arena.allocate(kMiB);
  void* second = arena.allocate(kMiB);
  arena.free(first);
  CHECK(arena.allocate(kMiB) == first);
  arena.free(first);
  arena.free(second);
  CHECK(arena.allocate(2 * kMiB) == std::min(first, second));

  std::vector<std::span<char>> live(20);
  for (uint64_t turn = 0; turn < 400; ++turn) {
    const size_t slot = mix_bits(turn) % live.size();
    const auto mark = static_cast<char>(slot + 1);
    std::span<char>& block = live[slot];
    REQUIRE(std::ranges::count(block, mark) == std::ssize(block));
    if (!block.empty()) arena.free(block.data());
    const size_t bytes = 1 + derive_key(turn, 1) % 50000;
    block = {static_cast<char*>(arena.allocate(bytes)), bytes};
    std::ranges::fill(block, mark);
    if (turn % 50 == 0) arena.release_pages();
  }
}

TEST_CASE("each rank takes its own GPU") {
  CHECK(gpu_index(8, 5, 8) == 5);
  CHECK(gpu_index(8, 1, 2) == 1);
  CHECK(gpu_index(1, 5, 8) == 0);  // The scheduler shows each task one.
  CHECK_THROWS_WITH(gpu_index(2, 0, 3), ContainsSubstring("3 ranks") && ContainsSubstring("2 GPUs"));
  CHECK_NOTHROW(check_distinct_gpus(std::vector<std::string>{"a", "b", "c"}));
  CHECK_THROWS_WITH(check_distinct_gpus(std::vector<std::string>{"a", "b", "a"}),
                    ContainsSubstring("ranks 0 and 2 would share GPU a"));
}

TEST_CASE("the watchdog reports the operation that is stuck, or an error from the background") {
  std::promise<std::string> failure;
  std::atomic<bool> is_broken = false;
  Watchdog watchdog(
      0.1,
      [&] {
        if (is_broken) throw RunError("the link is down");
      },
      [&](const Error& error) { failure.set_value(error.what()); });
  watchdog.watch("the first", [] { return true; });
  SECTION("stuck") {
    watchdog.watch("the second", [] { return false; });
    CHECK_THAT(failure.get_future().get(), ContainsSubstring("the second did not finish"));
  }
  SECTION("broken") {
    is_broken = true;
    CHECK(failure.get_future().get() == "the link is down");
  }
}

TEST_CASE("waiting for a rank that works is no hang; silence, idleness and waiting in a circle are") {
  std::vector<RankStatus> ranks{{"rank 0", {.place = {"check"}}},
                                {"rank 1", {.idle_seconds = 9999, .is_waiting = true, .place = {"step 7"}}}};
  const auto verdict = [&] { return diagnose_hang(ranks, 10).value_or("fine"); };
  CHECK(verdict() == "fine");
  ranks[0].pulse.idle_seconds = 11;
  CHECK_THAT(verdict(), ContainsSubstring("check: rank 0 has done no work"));
  ranks[0].pulse.is_waiting = true;
  CHECK_THAT(verdict(), ContainsSubstring("all ranks have waited"));
  ranks[1].silent_seconds = 11;
  CHECK_THAT(verdict(), ContainsSubstring("step 7: rank 1 has not answered"));
  ranks[1].pulse = {.is_leaving = true};
  CHECK(verdict() == "fine");
}

TEST_CASE("a background thread's bursts do not hide a hang, and steady work is none") {
  constexpr double kLimit = 480;
  IdleClock clock;
  // The most idle time within `seconds`, while some thread uses `burst` seconds once in every `period`.
  const auto most_idle = [&](int seconds, double burst, int period) {
    double most = 0;
    for (int second = 1; second <= seconds; ++second) {
      const double used = second % period == 0 ? burst : 0;
      most = std::max(most, clock.advance({.seconds = 1, .processor_seconds = used}, kLimit));
    }
    return most;
  };
  SECTION("bursts") {
    CHECK(most_idle(481, 1, 60) == 481);
    CHECK(clock.advance({.seconds = 1, .has_progressed = true}, kLimit) == 0);
    CHECK(most_idle(5, 0, 1) == 5);
  }
  SECTION("slow work") { CHECK(most_idle(5000, 0.0625, 1) == 384); }
  SECTION("work that ends") {
    CHECK(most_idle(1000, 16, 1) == 1);
    CHECK(most_idle(480, 1, 60) > kLimit - 2);
  }
}

TEST_CASE("the loss scale halves on overflow, doubles after a calm stretch, and gives up at 1") {
  LossScale scale(true, 4096);
  CHECK(scale.after_overflow());
  for (int64_t step = 1; step < LossScale::kStepsToGrow; ++step) scale.after_finite_step();
  CHECK(scale.value() == 2048);
  scale.after_finite_step();
  CHECK(scale.value() == 4096);
  while (scale.after_overflow()) {
  }
  CHECK(scale.value() == 1);
  CHECK_FALSE(LossScale(false, 4096).after_overflow());
}

TEST_CASE("a share of warm-up rounds up, but not for a rounding error") {
  CHECK(warmup_steps({true, 0.03}, 10) == 1);
  CHECK(warmup_steps({true, 0.07}, 100) == 7);
  CHECK(warmup_steps({true, 0}, 100) == 0);
}

TEST_CASE("rsLoRA of rank 64 and alpha 16 has scale 2") {
  CHECK(lora_scale(16, /*rslora=*/true, 64) == 2);
  CHECK(lora_scale(16, /*rslora=*/false, 64) == 0.25);
}

TEST_CASE("safetensors files read back, and damaged headers are refused") {
  const ScratchFolder folder;
  const Tensor values = keyed_values({5, 3}, 1).to(at::kBFloat16);
  stage_safetensors(folder.path() / "good", {{"t", values.t()}}).commit();
  CHECK(open_safetensors(folder.path() / "good").at("t").read_rows(1, 2).equal(values.t().slice(0, 1)));

  const auto open = [&](const std::string& header) {
    const std::string length = static_cast<char>(header.size()) + std::string(7, '\0');
    return open_safetensors(folder.write("bad", length + header + "12345678"));
  };
  CHECK(open(R"({"t":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})").size() == 1);
  CHECK_THROWS_WITH(open(R"({"t":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})"),
                    ContainsSubstring("has 8 bytes"));
  CHECK_THROWS_WITH(open(R"({"t":{"dtype":"F32","shape":[3],"data_offsets":[0,12]}})"),
                    ContainsSubstring("cut off"));
  CHECK_THROWS_WITH(open(R"({"t":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})"),
                    ContainsSubstring("no valid"));
  CHECK_THROWS_WITH(open(R"({"t":{"dtype":"F32","shape":[0,4294967296,4294967296],"data_offsets":[0,0]}})"),
                    ContainsSubstring("damaged"));
  CHECK_THROWS_WITH(open(R"({"s":{"dtype":"U8","shape":[5],"data_offsets":[0,5]},)"
                         R"("t":{"dtype":"U8","shape":[4],"data_offsets":[4,8]}})"),
                    ContainsSubstring("'s' and 't' overlap"));
  CHECK_THROWS_WITH(open(R"({"t":7})"), ContainsSubstring("no valid"));
  CHECK_THROWS_WITH(open("<html>"), ContainsSubstring("safetensors header"));
}

}  // namespace peftrun
