#include "base/host.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/units.h"
#include "fmt/core.h"

namespace weft {
namespace {

using Words = std::vector<std::string>;

// A file's lines, as words. A file that is missing has none.
std::vector<Words> ReadTable(const std::string& path) {
  std::vector<Words> table;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    table.push_back(absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty()));
  }
  return table;
}

std::optional<int64_t> ToNumber(const std::string& word) {
  int64_t number = 0;
  if (!absl::SimpleAtoi(word, &number) || number < 0) return std::nullopt;
  return number;
}

// A word of a file's first line, or "".
std::string ReadWord(const std::string& path, size_t index = 0) {
  const std::vector<Words> table = ReadTable(path);
  return table.empty() || table[0].size() <= index ? "" : table[0][index];
}

// "max" and -1, which stand for no limit, give nothing.
std::optional<int64_t> ReadNumber(const std::string& path, size_t index = 0) {
  return ToNumber(ReadWord(path, index));
}

// The word after `key` in a file of keys and values, or "".
std::string ReadField(const std::string& path, std::string_view key) {
  for (const Words& line : ReadTable(path)) {
    if (line.size() >= 2 && line[0] == key) return line[1];
  }
  return "";
}

bool ListHas(const std::string& list, const std::string& item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

// The process's cgroup in the v1 hierarchy of `controller`, or in the v2 one for "".
std::string CgroupPath(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && ListHas(fields[1], controller)) return fields[2];
  }
  return "";
}

// The folders of the process's cgroups and their visible ancestors that may hold `controller`.
std::vector<std::string> CgroupFolders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  // A line is: id, parent, device, subtree, mount point, ..., type, source, options.
  for (const Words& mount : ReadTable(root + "/proc/self/mountinfo")) {
    if (mount.size() < 10) continue;
    const std::string& type = mount[mount.size() - 3];
    const bool is_v1 = type == "cgroup" && ListHas(mount.back(), controller);
    if (!is_v1 && type != "cgroup2") continue;
    // A container mounts only its own subtree of the hierarchy.
    std::string path = CgroupPath(root, is_v1 ? controller : "");
    if (mount[3] != "/" && path.starts_with(mount[3])) path.erase(0, mount[3].size());
    std::string folder = root + mount[4];
    folders.push_back(folder);
    for (const auto name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
      folder.append("/").append(name.data(), name.size());
      folders.push_back(folder);
    }
  }
  return folders;
}

// Reads a list such as "0-3,8".
std::set<int64_t> ParseCpuList(const std::string& list) {
  std::set<int64_t> cpus;
  for (const auto range : absl::StrSplit(list, ',')) {
    const Words ends = absl::StrSplit(range, '-');
    const int64_t last = ToNumber(ends.back()).value_or(-1);
    for (int64_t cpu = ToNumber(ends.front()).value_or(0); cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

// Hardware threads of one core share its vector units, so they count once. The mask may also name
// CPUs that are offline.
int64_t CoresInAffinityMask(const std::string& root) {
  const std::string folder = root + "/sys/devices/system/cpu";
  const std::set<int64_t> online = ParseCpuList(ReadWord(folder + "/online"));
  std::set<std::string> cores;
  for (const int64_t cpu :
       ParseCpuList(ReadField(root + "/proc/self/status", "Cpus_allowed_list:"))) {
    if (!online.empty() && !online.contains(cpu)) continue;
    const std::string siblings =
        ReadWord(fmt::format("{}/cpu{}/topology/thread_siblings_list", folder, cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.empty() ? std::thread::hardware_concurrency() : std::ssize(cores);
}

std::optional<int64_t> QuotaInCpus(const std::string& folder) {
  std::optional<int64_t> quota = ReadNumber(folder + "/cpu.max");
  std::optional<int64_t> period = ReadNumber(folder + "/cpu.max", 1);
  if (!period) {
    quota = ReadNumber(folder + "/cpu.cfs_quota_us");
    period = ReadNumber(folder + "/cpu.cfs_period_us");
  }
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return *quota / *period;
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* statistics_prefix;  // Of the keys in memory.stat that include descendants.
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"/memory.max", "/memory.current", ""},
    {"/memory.high", "/memory.current", ""},
    {"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_"},
};

std::optional<int64_t> BytesLeft(const std::string& folder, const MemoryFiles& files) {
  const std::optional<int64_t> limit = ReadNumber(folder + files.limit);
  if (!limit) return std::nullopt;
  int64_t used = ReadNumber(folder + files.usage).value_or(0);
  for (const std::string cache : {"active_file", "inactive_file"}) {
    used -=
        ToNumber(ReadField(folder + "/memory.stat", files.statistics_prefix + cache)).value_or(0);
  }
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

}  // namespace

int AvailableCores(const std::string& root) {
  int64_t cores = CoresInAffinityMask(root);
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    cores = std::min(cores, QuotaInCpus(folder).value_or(cores));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t AvailableMemoryBytes(const std::string& root) {
  const std::optional<int64_t> kib = ToNumber(ReadField(root + "/proc/meminfo", "MemAvailable:"));
  int64_t bytes = kib ? *kib * kKiB : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      bytes = std::min(bytes, BytesLeft(folder, files).value_or(bytes));
    }
  }
  return bytes;
}

int64_t FreeDiskBytes(const std::string& path) {
  struct statvfs disk {};
  if (statvfs(path.c_str(), &disk) != 0 || disk.f_blocks == 0) return int64_t{1} << 60;
  return static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
}

std::string BootId() {
  std::string id;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id);
  return id;
}

}  // namespace weft
