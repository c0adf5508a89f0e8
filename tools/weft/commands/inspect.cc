#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/host.h"
#include "base/units.h"
#include "coordinator/served_model.h"
#include "model/gguf/model_file.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/report.h"

namespace weft {
namespace {

class InspectCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("MODEL", "MODEL", model_, kModelHelp).required = true;
  }

  absl::Status Run() override {
    constexpr size_t kLongestValue = 80;
    WEFT_ASSIGN_OR_RETURN(const std::string path, ResolveAnyModel(model_, AvailableCores()));
    WEFT_ASSIGN_OR_RETURN(const auto file, gguf::ModelFile::Open(path));
    WEFT_ASSIGN_OR_RETURN(const std::string fingerprint, file->Fingerprint());

    std::vector<std::vector<std::string>> keys = {{"key", "value"}};
    for (const auto& [key, value] : file->metadata().values()) {
      keys.push_back({absl::Utf8SafeCEscape(key), gguf::Format(value, kLongestValue)});
    }
    std::vector<std::vector<std::string>> tensors = {{"tensor", "type", "shape", "size"}};
    int64_t parameters = 0;
    int64_t bytes = 0;
    for (const gguf::TensorInfo& tensor : file->tensors()) {
      tensors.push_back({absl::Utf8SafeCEscape(tensor.name), std::string(Name(tensor.type)),
                         absl::StrJoin(tensor.shape, " x "), FormatBytes(tensor.bytes())});
      parameters += tensor.rows() * tensor.columns();
      bytes += tensor.bytes();
    }
    const absl::Status runs = ServedModel::Open({.path = path}).status();
    Print(fmt::format(
        "{}\n{}\n{}", FormatTable(keys), FormatTable(tensors),
        FormatTable(
            {{"file", file->path()},
             {"fingerprint", fingerprint},
             {"tensors", fmt::format("{}, with {} parameters in {}", file->tensors().size(),
                                     parameters, FormatBytes(bytes))},
             {"supported", runs.ok() ? "yes" : "no: " + absl::Utf8SafeCEscape(runs.message())}})));
    return absl::OkStatus();
  }

 private:
  std::string model_;
};

}  // namespace

std::unique_ptr<Command> MakeInspectCommand() { return std::make_unique<InspectCommand>(); }

}  // namespace weft
