#include "model/hub/selection.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/gguf/shards.h"

namespace weft::hub {
namespace {

// The default is the first of these that a repository has.
constexpr std::string_view kUsualTags[] = {
    "Q4_K_M", "Q4_K_S", "Q4_0", "Q4_1", "IQ4_XS",     "MXFP4", "Q5_K_M", "Q5_K_S",
    "Q5_0",   "Q5_1",   "Q6_K", "Q8_0", "UD-Q4_K_XL", "F16",   "BF16",   "F32"};

struct Model {
  std::string name;  // The path, less the shard numbers and ".gguf".
  std::string tag;
  std::vector<RemoteFile> files;
};

std::string Capitals(std::string_view text) { return absl::AsciiStrToUpper(std::string(text)); }

// FP16 is another spelling of F16.
std::string NormalTag(std::string tag) { return tag.starts_with("FP") ? tag.erase(1, 1) : tag; }

bool StartsTag(std::string_view text) {
  for (const std::string_view prefix : {"Q", "IQ", "TQ", "MXFP", "UD-Q", "UD-IQ", "UD-TQ"}) {
    if (text.starts_with(prefix) && text.size() > prefix.size() &&
        absl::ascii_isdigit(text[prefix.size()])) {
      return true;
    }
  }
  constexpr std::string_view kFloats[] = {"F16", "FP16", "BF16", "F32", "FP32"};
  return std::ranges::any_of(kFloats,
                             [&](std::string_view name) { return text.starts_with(name); });
}

// The last tag in `name`. An underscore may come before a tag, but one after it is a part of it.
std::string FindTag(std::string_view name) {
  std::string tag;
  for (size_t start = 0; start < name.size(); ++start) {
    if (start > 0 && absl::ascii_isalnum(name[start - 1])) continue;
    if (!StartsTag(name.substr(start))) continue;
    const size_t body = start + (name.compare(start, 3, "UD-") == 0 ? 3 : 0);
    const size_t end = std::min(name.find_first_of("-./ ", body), name.size());
    tag = name.substr(start, end - start);
    start = end;
  }
  return NormalTag(tag);
}

// Image encoders, importance matrices and draft heads are GGUF files too. `path` is in capitals.
bool IsModelFile(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  for (const std::string_view draft_head : {"EAGLE3-", "MTP-", "DFLASH-", "DSPARK-"}) {
    if (name.starts_with(draft_head)) return false;
  }
  return path.ends_with(".GGUF") && path.find("MMPROJ") == std::string_view::npos &&
         (path.find("IMATRIX") == std::string_view::npos || !FindTag(path).empty());
}

std::vector<Model> GroupModels(std::span<const RemoteFile> files) {
  std::map<std::string, std::vector<RemoteFile>> by_name;
  for (const RemoteFile& file : files) {
    if (!IsModelFile(Capitals(file.path))) continue;
    const std::optional<gguf::ShardName> shard = gguf::ShardName::Parse(file.path);
    by_name[shard ? shard->stem : file.path.substr(0, file.path.rfind('.'))].push_back(file);
  }
  std::vector<Model> models;
  for (auto& [name, parts] : by_name) {
    // Some repositories hold a model both whole and split. One copy will do.
    const auto whole = std::ranges::find_if(
        parts, [](const RemoteFile& file) { return !gguf::ShardName::Parse(file.path); });
    if (whole != parts.end()) parts = {*whole};
    models.push_back({name, FindTag(Capitals(name)), std::move(parts)});
  }
  return models;
}

std::vector<const Model*> Matching(const std::vector<Model>& models, std::string_view quant) {
  const std::string wanted = Capitals(quant);
  std::vector<const Model*> matches;
  for (const Model& model : models) {
    const std::string name = Capitals(model.name);
    if (wanted == name || wanted == name + ".GGUF") return {&model};
    if (NormalTag(wanted) == model.tag) matches.push_back(&model);
  }
  return matches;
}

// For each model, the shortest QUANT that means it alone.
std::string Choices(const std::vector<Model>& models) {
  return absl::StrJoin(models, ", ", [&](std::string* out, const Model& model) {
    const bool by_tag = !model.tag.empty() && Matching(models, model.tag).size() == 1;
    out->append(by_tag ? model.tag : model.name);
  });
}

absl::StatusOr<std::vector<RemoteFile>> InShardOrder(const Model& model) {
  const std::optional<gguf::ShardName> shard = gguf::ShardName::Parse(model.files.front().path);
  if (!shard) return model.files;
  std::vector<RemoteFile> files;
  for (int index = 0; index < shard->count; ++index) {
    const auto file = std::ranges::find(model.files, shard->PathOf(index), &RemoteFile::path);
    if (file == model.files.end()) return NotFound("the shard {} is missing", shard->PathOf(index));
    files.push_back(*file);
  }
  return files;
}

}  // namespace

absl::StatusOr<std::vector<RemoteFile>> SelectGguf(std::span<const RemoteFile> files,
                                                   std::string_view quant) {
  const std::vector<Model> models = GroupModels(files);
  if (models.empty()) return std::vector<RemoteFile>();
  if (quant.empty()) {
    if (models.size() == 1) return InShardOrder(models.front());
    const auto* const usual = std::ranges::find_if(
        kUsualTags, [&](std::string_view tag) { return !Matching(models, tag).empty(); });
    if (usual == std::end(kUsualTags)) {
      return InvalidArgument("add :QUANT to choose from {}", Choices(models));
    }
    quant = *usual;
  }
  const std::vector<const Model*> matches = Matching(models, quant);
  if (matches.size() == 1) return InShardOrder(*matches.front());
  return NotFound("{} GGUF model is {}; the choices for :QUANT are {}",
                  matches.empty() ? "no" : "more than one", quant, Choices(models));
}

}  // namespace weft::hub
