// RoPE, fused with the write to the cache.
//
// Tensor cores multiply masked values by 0, so those must be finite. Masked keys need not be. So a
// page's first step clears its other values, and a value that is not finite spoils its key instead.

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/page_layout.h"

namespace weft::cuda::attention {
namespace {

constexpr int kRopeThreads = 256;

// Two elements of a head. Past the rotated pairs they are neighbours, and stay as they are.
struct Pair {
  int first;
  int second;
};

WEFT_DEVICE Pair ElementsOf(const RopeArguments& a, int pair) {
  return a.adjacent || pair >= a.pairs ? Pair{2 * pair, 2 * pair + 1} : Pair{pair, a.pairs + pair};
}

WEFT_DEVICE void StoreHalf(uint32_t bits, std::byte* to) {
  *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(bits);
}

// An infinite key becomes NaN too, or a score of minus infinity would hide it.
WEFT_DEVICE void Store(float key, float value, int size, std::byte* in_keys) {
  constexpr Half2 kExponent = 0x7C00;
  constexpr Half2 kNanKeyAndZeroValue = 0x00007FFF;
  Half2 both = ToHalves(key, value);
  if ((both & kExponent) == kExponent || (both >> 16 & kExponent) == kExponent) {
    both = kNanKeyAndZeroValue;
  }
  StoreHalf(both, in_keys);
  StoreHalf(both >> 16, in_keys + TileBytes(size));
}

// A head's threads share this. The step writes none of these slots, so there is no race.
WEFT_DEVICE void ClearFrom(int first_slot, int size, int thread, std::byte* values) {
  if (SlotsAreRows(size)) {
    // There is a warp for each panel.
    std::byte* panel = values + thread / kWarpLanes * kPanelBytes;
    WEFT_NO_UNROLL
    for (int i = first_slot * kPanelRowBytes + 16 * Lane(); i < kPanelBytes; i += 16 * kWarpLanes) {
      *reinterpret_cast<Words<4>*>(panel + i) = {};
    }
  } else {
    WEFT_NO_UNROLL
    for (int slot = first_slot + thread; slot < kPageTokens; slot += size / 2) {
      for (int element = 0; element < size; ++element) {
        StoreHalf(0, values + OffsetInTile(element, slot));
      }
    }
  }
}

WEFT_KERNEL(kRopeThreads) RopeAndStore(RopeArguments a) {
  LetNextKernelStart();
  const int size = a.heads.size;
  const int64_t row = BlockIndex().x;
  const uint32_t in_row = BlockIndex().y * kRopeThreads + ThreadIndex();
  const int head_threads = a.cache != nullptr ? size / 2 : a.pairs;
  const int head = static_cast<int>(in_row / head_threads);
  const int pair = static_cast<int>(in_row % head_threads);
  const int kv_head = head - a.heads.queries;
  const bool is_key = kv_head >= 0;
  const bool stores = is_key && a.cache != nullptr;
  const auto [first, second] = ElementsOf(a, pair);
  const int64_t offset =
      (is_key ? row * a.heads.kv + kv_head : row * a.heads.queries + head) * size;
  float* source = (is_key ? a.keys : a.queries) + offset;
  const Destination to = a.destinations[row];
  WaitForPreviousKernel();
  if (kv_head >= a.heads.kv) return;

  float x = source[first];
  float y = source[second];
  const float first_value = stores ? a.values[offset + first] : 0;
  const float second_value = stores ? a.values[offset + second] : 0;
  if (pair < a.pairs) {
    const float* angles = a.angles + row * 2 * a.pairs;
    const float cosine = angles[pair];
    const float sine = angles[a.pairs + pair];
    const float rotated_x = x * cosine - y * sine;
    source[second] = y = y * cosine + x * sine;
    source[first] = x = rotated_x;
  }
  if (!stores) return;

  std::byte* keys = a.cache + KeysOffset(to.page, kv_head, a.heads.kv, TileBytes(size));
  Store(x, first_value, size, keys + ElementOffset(size, to.slot, first));
  Store(y, second_value, size, keys + ElementOffset(size, to.slot, second));
  if (to.clears_rest != 0) ClearFrom(to.slot + 1, size, pair, keys + TileBytes(size));
}

}  // namespace

Kernel<RopeArguments> RopeAndStoreKernel() { return {"RopeAndStore", RopeAndStore, kRopeThreads}; }

}  // namespace weft::cuda::attention
