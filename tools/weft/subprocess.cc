#include "tools/weft/subprocess.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "tools/weft/io.h"

namespace weft {
namespace {

absl::StatusOr<pid_t> SpawnWith(std::vector<std::string> arguments,
                                const posix_spawn_file_actions_t* actions) {
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  pid_t pid = 0;
  errno = posix_spawnp(&pid, pointers[0], actions, nullptr, pointers.data(), environ);
  if (errno != 0) return ErrnoError("cannot start " + arguments[0]);
  return pid;
}

}  // namespace

std::string ThisProgram() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& arguments) {
  return SpawnWith(arguments, nullptr);
}

absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& arguments,
                                     std::string_view input) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  // Unlike pipes, files never fill up.
  std::array<OpenFile, 3> streams;
  for (int i = 0; i < std::ssize(streams); ++i) {
    streams[i].reset(std::tmpfile());
    if (!streams[i]) return ErrnoError("cannot make a temporary file");
    posix_spawn_file_actions_adddup2(&actions, fileno(streams[i].get()), i);
  }
  if (pwrite(fileno(streams[0].get()), input.data(), input.size(), 0) != std::ssize(input)) {
    return ErrnoError("cannot write a temporary file");
  }
  WEFT_ASSIGN_OR_RETURN(const pid_t pid, SpawnWith(arguments, &actions));
  int outcome = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &outcome, 0));
  const int told = fileno(streams[outcome == 0 ? STDOUT_FILENO : STDERR_FILENO].get());
  WEFT_ASSIGN_OR_RETURN(std::string text, ReadInput(fmt::format("/proc/self/fd/{}", told)));
  absl::StripTrailingAsciiWhitespace(&text);
  if (outcome != 0) return Unavailable("{} failed: {}", arguments[0], text);
  return text;
}

std::string ShellQuoted(std::string_view text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view("-_./:,+@%").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  // Line breaks are spelled out: sbatch refuses a script that has a CRLF.
  return "'" +
         absl::StrReplaceAll(std::string(text),
                             {{"'", R"('\'')"}, {"\n", R"('$'\n'')"}, {"\r", R"('$'\r'')"}}) +
         "'";
}

}  // namespace weft
