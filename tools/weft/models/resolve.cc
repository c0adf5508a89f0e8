#include "tools/weft/models/resolve.h"

#include <sys/stat.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "model/checkpoint/checkpoint.h"
#include "model/gguf/model_file.h"
#include "model/hub/hub.h"
#include "tools/weft/models/conversion_cache.h"
#include "tools/weft/models/mix.h"

namespace weft {
namespace {

constexpr std::string_view kDefaultMix = "Q8_0";

// Empty if it is not set.
std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

hub::Server HubServer() {
  hub::Server server{.token = Variable("HF_TOKEN")};
  absl::StripAsciiWhitespace(&server.token);  // One that was read from a file ends in a newline.
  std::string endpoint = Variable("HF_ENDPOINT");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.empty()) server.endpoint = endpoint;
  return server;
}

absl::StatusOr<Mix> ConversionType(const std::string& quant) {
  return ParseMix(quant.empty() ? kDefaultMix : quant);
}

// Why a checkpoint would be of no use, if QUANT is a type that Weft cannot write.
absl::Status Objection(const absl::StatusOr<Mix>& type) {
  return Annotate(type.status(), "the repository has no GGUF model");
}

absl::StatusOr<std::string> FetchFromHub(const hub::Reference& reference,
                                         const absl::Status& checkpoint_objection) {
  WEFT_ASSIGN_OR_RETURN(const std::string cache, CacheFolder());
  return hub::Fetch(HubServer(), cache + "/hub", reference, checkpoint_objection);
}

absl::StatusOr<bool> IsFolder(const std::string& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) == 0) return S_ISDIR(info.st_mode);
  const absl::Status error = ErrnoError("cannot open " + path);
  if (path.starts_with("https://")) {
    return NotFound("{} is a URL; for a model on the hub, write hf:OWNER/REPO[:QUANT]", path);
  }
  if (path.ends_with(".gguf") || !hub::Reference::Parse("hf:" + path).ok()) return error;
  return NotFound("{}; for a model on the hub, write hf:{}", Message(error), path);
}

absl::StatusOr<hub::Preview> PreviewLocal(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(path));
  if (is_folder) return checkpoint::OutlineFolder(path);
  return gguf::ModelFile::Open(path);
}

}  // namespace

absl::StatusOr<std::string> CacheFolder() {
  if (std::string folder = Variable("WEFT_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string folder = Variable("XDG_CACHE_HOME"); !folder.empty()) {
    return folder + "/weft";
  }
  if (const std::string folder = Variable("HOME"); !folder.empty()) return folder + "/.cache/weft";
  return FailedPrecondition("there is nowhere to keep models: set WEFT_CACHE_DIR or HOME");
}

absl::StatusOr<std::string> ResolveAnyModel(const std::string& reference, int threads) {
  std::string path = reference;
  absl::StatusOr<Mix> type = ParseMix(kDefaultMix);
  if (reference.starts_with(hub::kScheme)) {
    WEFT_ASSIGN_OR_RETURN(const hub::Reference parsed, hub::Reference::Parse(reference));
    type = ConversionType(parsed.quant);
    WEFT_ASSIGN_OR_RETURN(path, FetchFromHub(parsed, Objection(type)));
  }
  WEFT_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(path));
  if (!is_folder) return path;
  WEFT_ASSIGN_OR_RETURN(const std::string cache, CacheFolder());
  return ConvertOnce(cache + "/converted", path, *type, threads);
}

absl::StatusOr<std::string> ResolveModel(const std::string& reference, int threads) {
  if (reference.starts_with(hub::kScheme)) WEFT_RETURN_IF_ERROR(ReadSpecOnly(reference).status());
  return ResolveAnyModel(reference, threads);
}

absl::StatusOr<std::string> FetchModel(const std::string& reference) {
  if (!reference.starts_with(hub::kScheme)) {
    WEFT_RETURN_IF_ERROR(IsFolder(reference).status());
    return reference;
  }
  WEFT_ASSIGN_OR_RETURN(const hub::Reference parsed, hub::Reference::Parse(reference));
  return FetchFromHub(parsed, absl::OkStatus());
}

absl::StatusOr<ModelSpec> ReadSpecOnly(const std::string& reference, const RopeOverride& rope) {
  hub::Preview preview = reference;
  absl::StatusOr<Mix> type = ParseMix(kDefaultMix);
  if (reference.starts_with(hub::kScheme)) {
    WEFT_ASSIGN_OR_RETURN(const hub::Reference parsed, hub::Reference::Parse(reference));
    type = ConversionType(parsed.quant);
    WEFT_ASSIGN_OR_RETURN(const std::string cache, CacheFolder());
    WEFT_ASSIGN_OR_RETURN(preview, hub::Peek(HubServer(), cache + "/hub", parsed, Objection(type)));
  }
  if (const auto* const path = std::get_if<std::string>(&preview)) {
    WEFT_ASSIGN_OR_RETURN(preview, PreviewLocal(*path));
  }
  if (auto* const outline = std::get_if<gguf::Header>(&preview)) {
    ApplyMix(*type, outline->metadata, outline->tensors);
    WEFT_ASSIGN_OR_RETURN(preview, gguf::ModelFile::FromHeaders(
                                       reference, [&](const std::string&) { return *outline; }));
  }
  return ReadModelSpec(*std::get<std::unique_ptr<gguf::ModelFile>>(preview), rope);
}

}  // namespace weft
