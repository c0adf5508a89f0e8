#include "base/host.h"

#include <sched.h>

#include <filesystem>

#include "base/units.h"
#include "fmt/core.h"
#include "gtest/gtest.h"
#include "tests/support/files.h"

namespace weft::testing::host {
namespace {

// A machine with 64 GiB available and eight cores, where CPUs i and i + 8 are one core.
class HostTest : public ::testing::Test {
 protected:
  HostTest() {
    Write("proc/meminfo", "MemTotal:  99999999 kB\nMemAvailable:   67108864 kB");
    Write("sys/devices/system/cpu/online", "0-15");
    for (int cpu = 0; cpu < 16; ++cpu) {
      Write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
            fmt::format("{},{}", cpu % 8, cpu % 8 + 8));
    }
    Allow("0-15");
  }

  void Write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_.Path(name)).parent_path());
    WriteFile(root_.Path(name), text + "\n");
  }

  void Allow(const std::string& cpus) {
    Write("proc/self/status", "Name:\tweft\nCpus_allowed_list:\t" + cpus);
  }

  void JoinCgroupV2() {
    Write("proc/self/cgroup", "0::/job/step");
    Write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  }

  // As in a container, which sees its own cgroup at the mount point.
  void JoinCgroupV1() {
    Write("proc/self/cgroup",
          "5:cpuset:/other\n4:memory:/docker/a1/inner\n3:cpu,cpuacct:/docker/a1");
    Write("proc/self/mountinfo",
          "31 23 0:27 /docker/a1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
          "32 23 0:28 /docker/a1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory");
  }

  int Cores() const { return AvailableCores(root_.Path()); }
  int64_t Memory() const { return AvailableMemoryBytes(root_.Path()); }

 private:
  TemporaryFolder root_;
};

TEST_F(HostTest, CountsThePhysicalCoresInTheMask) {
  EXPECT_EQ(Cores(), 8);
  Allow("0-1");
  EXPECT_EQ(Cores(), 2);
  Allow("0,2-3,8,10");
  EXPECT_EQ(Cores(), 3);
  Allow("0-255");
  EXPECT_EQ(Cores(), 8);
}

TEST_F(HostTest, HonoursTheTightestV2Quota) {
  JoinCgroupV2();
  Write("sys/fs/cgroup/job/step/cpu.max", "max 100000");
  EXPECT_EQ(Cores(), 8);
  Write("sys/fs/cgroup/job/cpu.max", "250000 100000");
  EXPECT_EQ(Cores(), 2);
  Write("sys/fs/cgroup/job/step/cpu.max", "10000 100000");
  EXPECT_EQ(Cores(), 1);
}

TEST_F(HostTest, HonoursAV1Quota) {
  JoinCgroupV1();
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(Cores(), 8);
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000");
  EXPECT_EQ(Cores(), 2);
}

TEST_F(HostTest, LeavesWhatIsFreeOrCachedOfAV2MemoryLimit) {
  JoinCgroupV2();
  Write("sys/fs/cgroup/job/memory.max", "max");
  EXPECT_EQ(Memory(), 64 * kGiB);
  Write("sys/fs/cgroup/job/memory.max", "8000");
  Write("sys/fs/cgroup/job/memory.current", "5000");
  Write("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 1000\nactive_file 2000");
  EXPECT_EQ(Memory(), 6000);
  Write("sys/fs/cgroup/job/memory.high", "1000");
  EXPECT_EQ(Memory(), 0);
}

TEST_F(HostTest, LeavesWhatIsFreeOrCachedOfAV1MemoryLimit) {
  JoinCgroupV1();
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(Memory(), 64 * kGiB);
  Write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "8000");
  Write("sys/fs/cgroup/memory/inner/memory.usage_in_bytes", "5000");
  Write("sys/fs/cgroup/memory/inner/memory.stat", "inactive_file 1\ntotal_inactive_file 1000");
  EXPECT_EQ(Memory(), 4000);
}

TEST(RealHostTest, FollowsTheAffinityMask) {
  cpu_set_t original;
  ASSERT_EQ(sched_getaffinity(0, sizeof(original), &original), 0);
  EXPECT_LE(AvailableCores(), CPU_COUNT(&original));
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  EXPECT_EQ(AvailableCores(), 1);
  ASSERT_EQ(sched_setaffinity(0, sizeof(original), &original), 0);
}

TEST(RealHostTest, AnswersWithoutProcAndSys) {
  const TemporaryFolder empty;
  EXPECT_GE(AvailableCores(empty.Path()), 1);
  EXPECT_GT(AvailableMemoryBytes(empty.Path()), 0);
}

}  // namespace
}  // namespace weft::testing::host
