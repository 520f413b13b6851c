#include "planner/machine.hpp"

#include <catch2/catch_test_macros.hpp>

#include "core/files/scratch_folder.hpp"
#include "core/units.hpp"

namespace peftrun {

TEST_CASE("a host's capacity is the lowest limit above this process") {
  const ScratchFolder root;
  const int64_t physical = host_capacity(root.path());
  REQUIRE(physical > 64 * kMiB);
  SECTION("in version 2, where Slurm limits the job and not its tasks") {
    root.write("proc/self/cgroup", "0::/job/step/task\n");
    root.write("sys/fs/cgroup/job/step/task/memory.max", "max\n");
    CHECK(host_capacity(root.path()) == physical);
    root.write("sys/fs/cgroup/job/step/memory.max", "3000000\n");
    root.write("sys/fs/cgroup/job/memory.max", "2000000\n");
    root.write("sys/fs/cgroup/other/memory.max", "1000000\n");
    CHECK(host_capacity(root.path()) == 2000000);
  }
  SECTION("in version 1, where a container's group is mounted as the top") {
    root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(host_capacity(root.path()) == physical);
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000000\n");
    CHECK(host_capacity(root.path()) == 4000000);
  }
}

TEST_CASE("sizes take decimal and binary units") {
  CHECK(parse_size("24GiB", "size") == 24 * kGiB);
  CHECK(parse_size("24g", "size") == 24 * kGiB);
  CHECK(parse_size("1.5 MiB", "size") == 3 * kMiB / 2);
  CHECK(parse_size("80GB", "size") == 80'000'000'000);
  for (const char* text : {"", "24", "GiB", "0GiB", "-1GiB", "nanGiB", "1e30GiB", "24 gigs"})
    CHECK_THROWS_AS(parse_size(text, "size"), InputError);
}

}  // namespace peftrun
