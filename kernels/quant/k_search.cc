// A group's error is a rugged function of its step and offset, since it jumps between valleys as
// values change levels. So the search has three stages:
//   1. For each group, try grids that put its extremes near the outermost levels, slide each to
//      the bottom of its valley by least squares, and keep the best.
//   2. Choose the block's scales so that the largest step and offset get the largest integers.
//   3. For each group, try the integers around its grid, as the decoder will see them.
#include "kernels/quant/k_search.h"

#include <algorithm>
#include <cmath>

namespace weft::quant {
namespace {

// Four groups are searched at once, one in each lane. No sum crosses lanes.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

Lanes Broadcast(float value) { return Lanes{} + value; }

// Both give `bound` for a NaN.
Lanes AtLeast(Lanes value, Lanes bound) { return value > bound ? value : bound; }
Lanes AtMost(Lanes value, Lanes bound) { return value < bound ? value : bound; }

Lanes Magnitude(Lanes value) { return AtLeast(value, -value); }

Lanes DivideOrZero(Lanes dividend, Lanes divisor) {
  return divisor != 0 ? dividend / divisor : Lanes{};
}

struct IntegerRange {
  Lanes lowest;
  Lanes highest;

  IntegerRange(int bits, bool from_zero)
      : lowest(Broadcast(from_zero ? 0 : static_cast<float>(-(1 << (bits - 1))))),
        highest(lowest + static_cast<float>((1 << bits) - 1)) {}

  Lanes Nearest(Lanes value) const {
    constexpr float kRounder = 0x1.8p23F;  // Beside it, the last place is worth 1.
    return (AtMost(AtLeast(value, lowest), highest) + kRounder) - kRounder;
  }
};

// value = step * level - offset, or the integers that stand for the two.
struct Grid {
  Lanes step = {};
  Lanes offset = {};
};

struct BestGrid {
  Grid grid;
  Lanes error = Broadcast(INFINITY);

  void Offer(const Grid& other, Lanes other_error) {
    const auto better = other_error < error;
    grid = {better ? other.step : grid.step, better ? other.offset : grid.offset};
    error = better ? other_error : error;
  }
};

class FourGroups {
 public:
  void Load(const float* values, const float* importance, const KShape& shape) {
    size_ = shape.group_size;
    level_bits_ = shape.level_bits;
    has_minimum_ = shape.has_minimum;
    levels_ = IntegerRange(shape.level_bits, has_minimum_);
    Lanes magnitudes = {};
    for (int i = 0; i < size_; ++i) {
      values_[i] = Gather(&values[i]);
      magnitudes += Magnitude(values_[i]);
    }
    const Lanes unit = DivideOrZero(Broadcast(static_cast<float>(size_)), magnitudes);
    for (int i = 0; i < size_; ++i) {
      const Lanes relative = Magnitude(values_[i]) * unit;
      weights_[i] = 1 + relative * (1 + shape.emphasis * relative);
      if (importance != nullptr) weights_[i] *= Gather(&importance[i]);
    }
  }

  // Stage 1.
  Grid FitFreely() const {
    Lanes least = {};
    Lanes most = values_[0];
    for (int i = 0; i < size_; ++i) {
      least = AtMost(values_[i], least);
      most = AtLeast(values_[i], most);
    }
    // Two points fix a grid. Without a minimum they are zero and the largest magnitude, which takes
    // the lowest level, the one without a mirror image.
    const Lanes bottom = has_minimum_ ? least : most > -least ? most : least;
    const Lanes top = has_minimum_ ? most : Lanes{};
    const auto through = [&](float bottom_inset, float top_inset) {
      const Lanes top_level = has_minimum_ ? levels_.highest - top_inset : Lanes{};
      const Lanes step = (top - bottom) / (top_level - levels_.lowest - bottom_inset);
      return Grid{step, step * top_level - top};
    };
    // In levels, and a valley's width apart. More tries than these gain little.
    const auto inset = [](int index) { return 0.4F * static_cast<float>(index) - 0.6F; };
    const int bottoms = has_minimum_ ? 4 : 2 * level_bits_;
    const int tops = has_minimum_ ? 4 : 1;
    BestGrid best = {through(0, 0)};  // It stays only if the errors overflow.
    for (int i = 0; i < bottoms; ++i) {
      for (int j = 0; j < tops; ++j) Slide(through(inset(i), inset(j)), best);
    }
    return best.grid;
  }

  // Stage 3.
  Grid FitIntegers(const Grid& wanted, float scale, float minimum_scale, const IntegerRange& range,
                   int reach) const {
    const Grid centre = {DivideOrZero(wanted.step, Broadcast(scale)),
                         DivideOrZero(wanted.offset, Broadcast(minimum_scale))};
    const int minimum_reach = has_minimum_ ? reach : 0;
    BestGrid best;
    for (int i = -reach; i <= reach; ++i) {
      for (int j = -minimum_reach; j <= minimum_reach; ++j) {
        const Grid integers = {range.Nearest(centre.step + static_cast<float>(i)),
                               range.Nearest(centre.offset + static_cast<float>(j))};
        Lanes error = {};
        Round({integers.step * scale, integers.offset * minimum_scale},
              [&](int k, Lanes /*level*/, Lanes miss) { error += weights_[k] * miss * miss; });
        best.Offer(integers, error);
      }
    }
    return best.grid;
  }

  void StoreLevels(const Grid& grid, uint8_t* levels) const {
    Round(grid, [&](int i, Lanes level, Lanes /*miss*/) {
      level -= levels_.lowest;
      for (int lane = 0; lane < kLanes; ++lane) {
        levels[lane * size_ + i] = static_cast<uint8_t>(level[lane]);
      }
    });
  }

 private:
  Lanes Gather(const float* first) const {
    return Lanes{first[0], first[size_], first[2 * size_], first[3 * size_]};
  }

  // Calls `visit` with each value's index, its nearest level, and how far above that it lies.
  template <typename Visit>
  void Round(const Grid& grid, Visit visit) const {
    const Lanes inverse = DivideOrZero(Broadcast(1), grid.step);
    for (int i = 0; i < size_; ++i) {
      const Lanes shifted = values_[i] + grid.offset;
      const Lanes level = levels_.Nearest(shifted * inverse);
      visit(i, level, shifted - grid.step * level);
    }
  }

  // Offers the grid that is best for the levels that `grid` gives.
  void Slide(const Grid& grid, BestGrid& best) const {
    // Weighted sums of 1, of levels (l) and misses (m), and of their products.
    Lanes one = {}, l = {}, m = {}, ll = {}, lm = {}, mm = {};
    Round(grid, [&](int i, Lanes level, Lanes miss) {
      const Lanes weighted_level = weights_[i] * level;
      const Lanes weighted_miss = weights_[i] * miss;
      one += weights_[i];
      l += weighted_level;
      m += weighted_miss;
      ll += weighted_level * level;
      lm += weighted_level * miss;
      mm += weighted_miss * miss;
    });
    Lanes shift = {};
    if (has_minimum_) {
      const Lanes determinant = one * ll - l * l;  // Only rounding, if all levels are the same.
      shift = determinant > 1e-5F * one * ll ? (l * lm - ll * m) / determinant : Lanes{};
      shift = AtLeast(shift, -grid.offset);
    }
    const Lanes pull = lm + shift * l;
    const Lanes stretch = DivideOrZero(pull, ll);
    best.Offer({grid.step + stretch, grid.offset + shift},
               mm + shift * (2 * m + shift * one) - stretch * pull);
  }

  int size_ = 0;
  int level_bits_ = 0;
  bool has_minimum_ = false;
  IntegerRange levels_{1, true};
  Lanes values_[32];
  Lanes weights_[32];  // Of their squared errors.
};

// Rounds away from zero, so that the largest group is not clipped and tiny weights do not vanish.
Float16 CoveringScale(float scale) {
  Float16 rounded = Float16::FromFloat(scale);
  if (std::abs(rounded.ToFloat()) < std::abs(scale)) ++rounded.bits;
  return rounded;
}

}  // namespace

void KFit::PackLevels(int first, int bits, int run, void* bytes) const {
  const int runs_per_byte = 8 / bits;
  for (int index = 0; index < 256 / run; ++index) {
    uint8_t* const into = static_cast<uint8_t*>(bytes) + index / runs_per_byte * run;
    const int shift = index % runs_per_byte * bits;
    for (int i = 0; i < run; ++i) {
      into[i] |= ((levels[index * run + i] >> first) & ((1 << bits) - 1)) << shift;
    }
  }
}

KFit FitKBlock(const float* values, const float* importance, const KShape& shape) {
  const int part_size = kLanes * shape.group_size;
  const int parts = 256 / part_size;
  FourGroups groups[4];
  Grid wanted[4];
  float largest_step = 0;
  float largest_offset = 0;
  for (int part = 0; part < parts; ++part) {
    const int first = part * part_size;
    groups[part].Load(&values[first], importance == nullptr ? nullptr : &importance[first], shape);
    wanted[part] = groups[part].FitFreely();
    for (int lane = 0; lane < kLanes; ++lane) {
      const float step = wanted[part].step[lane];
      if (std::abs(step) > std::abs(largest_step)) largest_step = step;
      largest_offset = std::max<float>(largest_offset, wanted[part].offset[lane]);
    }
  }

  const IntegerRange range(shape.scale_bits, shape.has_minimum);
  const float outermost = shape.has_minimum ? range.highest[0] : range.lowest[0];
  KFit fit = {CoveringScale(largest_step / outermost), CoveringScale(largest_offset / outermost)};
  const float scale = fit.scale.ToFloat();
  const float minimum_scale = fit.minimum_scale.ToFloat();

  for (int part = 0; part < parts; ++part) {
    const Grid integers =
        groups[part].FitIntegers(wanted[part], scale, minimum_scale, range, shape.reach);
    groups[part].StoreLevels({integers.step * scale, integers.offset * minimum_scale},
                             &fit.levels[part * part_size]);
    for (int lane = 0; lane < kLanes; ++lane) {
      fit.scales[part * kLanes + lane] = static_cast<int>(integers.step[lane]);
      fit.minimums[part * kLanes + lane] = static_cast<int>(integers.offset[lane]);
    }
  }
  return fit;
}

}  // namespace weft::quant
