#include "base/status.h"
#include "model/footprint.h"
#include "model/gguf/header.h"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {

// The start of a file, and then all that is read from its header.
void Gguf(std::string_view input) {
  constexpr int64_t kFileBytes = 1 << 24;
  const auto file = gguf::ModelFile::FromHeaders(
      "fuzzed.gguf", [&](const std::string&) { return gguf::ParseHeader(input, kFileBytes); });
  if (!file.ok()) return;
  for (const gguf::TensorInfo& tensor : (*file)->tensors()) {
    WEFT_CHECK(tensor.offset >= 0 && tensor.offset + tensor.bytes() <= kFileBytes);
  }
  if (const absl::StatusOr<ModelSpec> spec = ReadModelSpec(**file, {}); spec.ok()) {
    WEFT_CHECK(WeightBytes(*spec, {0, spec->layer_count()}) > 0);
  }
  if (const auto tokenizer = Tokenizer::Load((*file)->metadata()); tokenizer.ok()) {
    (*tokenizer)->Encode("<s> the é 12\n", {.parse_special = true}).IgnoreError();
  }
}

}  // namespace weft::fuzz
