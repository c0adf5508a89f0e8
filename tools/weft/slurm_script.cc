#include "tools/weft/slurm_script.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tools/weft/subprocess.h"

namespace weft {
namespace {

// sbatch has its own quoting, and no way to write a line break.
absl::StatusOr<std::string> Directive(const GivenFlag& option) {
  const auto is_in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-'; };
  if (!option.name.starts_with("--") || !std::ranges::all_of(option.name, is_in_name)) {
    return InvalidArgument("\"{}\" is not one of sbatch's long options", option.name);
  }
  if (!option.value) return fmt::format("#SBATCH {}\n", option.name);
  const std::string& value = *option.value;
  if (std::ranges::any_of(value, absl::ascii_iscntrl)) {
    return InvalidArgument("the value of {} has a control character", option.name);
  }
  if (ShellQuoted(value) == value) return fmt::format("#SBATCH {}={}\n", option.name, value);
  return fmt::format("#SBATCH {}=\"{}\"\n", option.name,
                     absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}}));
}

std::string ArrayOf(const std::vector<GivenFlag>& flags) {
  std::string text = "(\n";
  for (const auto& [name, value] : flags) {
    text += fmt::format("  {}{}\n", name, value ? " " + ShellQuoted(*value) : "");
  }
  return text + ")";
}

}  // namespace

absl::StatusOr<std::string> SlurmScript::Text() const {
  std::string text = "#!/bin/bash\n";
  for (const GivenFlag& option : options) {
    WEFT_ASSIGN_OR_RETURN(const std::string line, Directive(option));
    text += line;
  }
  const std::string words = absl::StrJoin(
      command, " ", [](std::string* out, const std::string& word) { *out += ShellQuoted(word); });
  text += fmt::format(
      "\nweft={}\ncommand=({})\ncoordinator_flags={}\nnode_flags={}\ncerts={}\nkey_file={}\n"
      "address_file={}\nstate_dir={}\nmost_requeues={}\nkeeps_serving={}\n\n",
      ShellQuoted(program), words, ArrayOf(coordinator_flags), ArrayOf(node_flags),
      ShellQuoted(certs), ShellQuoted(key_file), ShellQuoted(address_file), ShellQuoted(state_dir),
      most_requeues, keeps_serving);
  return text.append(SlurmScriptBody());
}

}  // namespace weft
