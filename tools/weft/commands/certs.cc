#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "base/atomic_file.h"
#include "proto/tls.h"
#include "tools/weft/certificates.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"

namespace weft {
namespace {

constexpr int kAuthorityDays = 3653;
constexpr char kAuthorityKeyFile[] = "ca.key";

bool Exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

absl::Status MakeFolder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  return error ? InvalidArgument("cannot make {}: {}", folder.string(), error.message())
               : absl::OkStatus();
}

class CertsCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Path("DIR", "DIR", folder_, "For the CA, and a folder for each node").required = true;
    DeclareNames(flags, "HOST", hosts_,
                 "Each node's name or address (default: one folder, `node`, for all to share)");
    DeclareNames(flags, "--alias", aliases_, "Further names by which clients reach these nodes");
    flags.Count("--days", days_, 1, kAuthorityDays,
                fmt::format("How long the nodes' certificates last (default: {})", days_));
  }

  absl::Status Run() override {
    const std::filesystem::path folder = folder_;
    if (hosts_.empty()) hosts_ = {"node"};
    for (const std::string& host : hosts_) {
      if (!Exists(folder / host / kKeyFile)) continue;
      return FailedPrecondition("{} has a key already: remove that folder to make another",
                                (folder / host).string());
    }
    umask(S_IRWXG | S_IRWXO);
    WEFT_RETURN_IF_ERROR(MakeFolder(folder));
    WEFT_ASSIGN_OR_RETURN(const KeyPair authority, OpenAuthority(folder));
    for (const std::string& host : hosts_) {
      std::vector<std::string> names = aliases_;
      names.insert(names.begin(), host);
      WEFT_ASSIGN_OR_RETURN(const KeyPair node, MakeNode(authority, names, days_));
      const std::filesystem::path own = folder / host;
      WEFT_RETURN_IF_ERROR(MakeFolder(own));
      WEFT_RETURN_IF_ERROR(WriteFileAtomically(own / kAuthorityFile, authority.certificate));
      WEFT_RETURN_IF_ERROR(WriteFileAtomically(own / kCertificateFile, node.certificate));
      WEFT_RETURN_IF_ERROR(WriteFileAtomically(own / kKeyFile, node.key));
      Print(own.string() + "\n");
    }
    return absl::OkStatus();
  }

 private:
  static void DeclareNames(Flags& flags, const char* flag, std::vector<std::string>& names,
                           const char* help) {
    const auto add = [&names](const std::string& name) {
      const auto is_plain = [](char c) {
        return absl::ascii_isalnum(c) || std::string_view("-_.:*").find(c) != std::string::npos;
      };
      names.push_back(name);
      return !name.empty() && name.front() != '.' && std::ranges::all_of(name, is_plain)
                 ? absl::OkStatus()
                 : InvalidArgument("\"{}\" is not a host's name or address", name);
    };
    flags.Add(flag, "NAME", help, add).list = true;
  }

  // The one that is there, so that nodes can be added to a cluster, or else a new one.
  static absl::StatusOr<KeyPair> OpenAuthority(const std::filesystem::path& folder) {
    KeyPair authority;
    if (Exists(folder / kAuthorityFile) || Exists(folder / kAuthorityKeyFile)) {
      WEFT_ASSIGN_OR_RETURN(authority.certificate, ReadInput(folder / kAuthorityFile));
      WEFT_ASSIGN_OR_RETURN(authority.key, ReadInput(folder / kAuthorityKeyFile));
      return authority;
    }
    WEFT_ASSIGN_OR_RETURN(authority, MakeAuthority(kAuthorityDays));
    WEFT_RETURN_IF_ERROR(WriteFileAtomically(folder / kAuthorityKeyFile, authority.key));
    WEFT_RETURN_IF_ERROR(WriteFileAtomically(folder / kAuthorityFile, authority.certificate));
    return authority;
  }

  std::string folder_;
  std::vector<std::string> hosts_;
  std::vector<std::string> aliases_;
  int days_ = 730;
};

}  // namespace

std::unique_ptr<Command> MakeCertsCommand() { return std::make_unique<CertsCommand>(); }

}  // namespace weft
