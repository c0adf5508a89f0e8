// The bytes of a page in each pool.
#include <variant>

#include "base/token.h"
#include "model/footprint.h"

namespace weft {
namespace {

int64_t KvPageBytes(const HeadsSpec& heads) {
  return int64_t{heads.latent_size > 0 ? 1 : 2} * heads.kv_count * kPageTokens *
         KvBytes(heads.kv_type, heads.size);
}

int64_t CoreTrailBytes(const auto& attention) {
  return attention.heads.window > 0 ? KvPageBytes(attention.heads) : 0;
}

int64_t CoreTrailBytes(const DeltaNetSpec& delta_net) { return delta_net.shape.state_bytes(); }

}  // namespace

int64_t PageBytes(const LayerSpec& layer) {
  const HeadsSpec* heads = layer.mixer.heads();
  return heads != nullptr && heads->window == 0 ? KvPageBytes(*heads) : 0;
}

int64_t TrailPageBytes(const LayerSpec& layer) {
  return std::visit([](const auto& core) { return CoreTrailBytes(core); }, layer.mixer.core);
}

int64_t PageBytes(const ModelSpec& spec, LayerRange layers) {
  int64_t bytes = 0;
  for (int i = layers.first; i < layers.end(); ++i) bytes += PageBytes(spec.layers[i]);
  return bytes;
}

}  // namespace weft
