#include "worker/weights/checked_model.h"

#include "base/log.h"
#include "base/status.h"
#include "model/gguf/header.h"
#include "worker/weights/fetched_tensors.h"
#include "worker/weights/file_tensors.h"

namespace weft {
namespace {

absl::StatusOr<ModelSpec> ReadSpec(const gguf::ModelFile& file, const internal::Welcome& welcome) {
  const auto kv_type = static_cast<KvType>(welcome.kv_bits());
  if (kv_type != KvType::kF16 && kv_type != KvType::kQ8_0 && kv_type != KvType::kQ4_0) {
    return Unimplemented("there is no KV cache of {} bits", welcome.kv_bits());
  }
  WEFT_ASSIGN_OR_RETURN(
      ModelSpec spec,
      ReadModelSpec(file, {welcome.rope_scaling(), welcome.rope_factor(),
                           welcome.rope_original_context(), welcome.rope_context()}));
  spec.SetKvType(kv_type);
  return spec;
}

}  // namespace

absl::StatusOr<CheckedModel> CheckedModel::Open(const internal::Welcome& welcome,
                                                const ModelAccess& access,
                                                const Remote& coordinator,
                                                const std::stop_token& stop) {
  if (!access.path.empty()) return OpenCopy(welcome, access.path);
  // Nobody vouched for what this host has at the coordinator's path, so it may be anything.
  absl::StatusOr<CheckedModel> copy = OpenCopy(welcome, welcome.model_path());
  if (copy.ok()) return copy;
  WriteLog(absl::IsNotFound(copy.status()) ? LogLevel::kInfo : LogLevel::kWarning,
           "its weights will come from the coordinator: " + Message(copy.status()));
  return OpenRemote(welcome, access, coordinator, stop);
}

absl::StatusOr<CheckedModel> CheckedModel::OpenCopy(const internal::Welcome& welcome,
                                                    const std::string& path) {
  CheckedModel model;
  model.fingerprint_ = welcome.fingerprint();
  WEFT_ASSIGN_OR_RETURN(model.file_, gguf::ModelFile::Open(path));
  WEFT_RETURN_IF_ERROR(model.Recheck());
  WEFT_ASSIGN_OR_RETURN(model.spec_, ReadSpec(*model.file_, welcome));
  model.tensors_ = std::make_unique<FileTensors>(*model.file_);
  return model;
}

absl::StatusOr<CheckedModel> CheckedModel::OpenRemote(const internal::Welcome& welcome,
                                                      const ModelAccess& access,
                                                      const Remote& coordinator,
                                                      const std::stop_token& stop) {
  absl::StatusOr<PieceCache> cache =
      access.cache_folder.empty() ? FailedPrecondition("neither WEFT_CACHE_DIR nor HOME is set")
                                  : PieceCache::Open(access.cache_folder, access.cache_bytes);
  WEFT_RETURN_IF_ERROR(Annotate(
      cache.status(),
      fmt::format("it needs a copy of {} (-m) or a cache (--cache-dir)", welcome.model_path())));

  const auto read = [&](const std::string&) -> absl::StatusOr<gguf::Header> {
    WEFT_ASSIGN_OR_RETURN(const internal::ModelHeader header,
                          FetchHeader(coordinator, welcome.fetch_key(), stop));
    return gguf::ParseHeader(header.start(), header.file_bytes());
  };
  WEFT_ASSIGN_OR_RETURN(const auto file, gguf::ModelFile::FromHeaders(welcome.model_path(), read));
  CheckedModel model;
  WEFT_ASSIGN_OR_RETURN(model.spec_, ReadSpec(*file, welcome));
  model.tensors_ = std::make_unique<FetchedTensors>(coordinator, welcome, *std::move(cache));
  return model;
}

absl::Status CheckedModel::Recheck() {
  if (!file_) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(std::vector<int64_t> times, file_->ModificationTimes());
  if (times == checked_at_) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::string found, file_->Fingerprint());
  if (found != fingerprint_) {
    return FailedPrecondition("{} is {} the coordinator's model: its fingerprint is {}, not {}",
                              file_->path(), checked_at_ ? "no longer" : "not", found,
                              fingerprint_);
  }
  checked_at_ = std::move(times);
  return absl::OkStatus();
}

}  // namespace weft
