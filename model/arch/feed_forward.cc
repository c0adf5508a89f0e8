#include "model/arch/feed_forward.h"

#include "base/expert_groups.h"
#include "base/status.h"

namespace weft {
namespace {

// Values of expert_gating_func.
constexpr int64_t kSoftmax = 1;
constexpr int64_t kSigmoid = 2;

// Other engines ignore these settings in such a family, so a file that has them is a mistake.
void CheckPlainRouting(SpecReader& reader) {
  if (const int64_t function = reader.Integer("expert_gating_func", 0);
      function != 0 && function != kSoftmax) {
    reader.Fail(Unimplemented("expert_gating_func {} is not supported, only softmax ({})", function,
                              kSoftmax));
  }
  if (const double scale = reader.Real("expert_weights_scale", 0); scale != 0 && scale != 1) {
    reader.Fail(Unimplemented("expert_weights_scale {} is not supported", scale));
  }
  if (const int64_t groups = reader.Integer("expert_group_count", 0); groups > 1) {
    reader.Fail(Unimplemented("expert_group_count {} is not supported", groups));
  }
}

void ReadRouting(SpecReader& reader, Routing usual, ExpertsSpec& spec) {
  const int64_t function = reader.Integer("expert_gating_func", 0);
  if (function != 0 && function != kSoftmax && function != kSigmoid) {
    reader.Fail(Unimplemented("expert_gating_func {} is not supported", function));
  }
  spec.sigmoid = function == 0 ? usual == Routing::kSigmoid : function == kSigmoid;
  if (reader.Real("expert_weights_scale", 0) != 0) {
    spec.scale = static_cast<float>(reader.PositiveReal("expert_weights_scale"));
  }
  if (reader.Integer("expert_group_count", 0) <= 1) return;
  spec.groups = reader.Size("expert_group_count");
  spec.used_groups = reader.Size("expert_group_used_count");
  const int size = spec.count / spec.groups;
  if (spec.groups > kMostExpertGroups || spec.count % spec.groups != 0 || size < 2 ||
      spec.used_groups > spec.groups || spec.used > spec.used_groups * size) {
    reader.Fail(InvalidArgument("{} of {} experts cannot be chosen from {} of {} groups", spec.used,
                                spec.count, spec.used_groups, spec.groups));
  }
}

void CheckStacked(SpecReader& reader) {
  if (const std::string_view name = "blk.0.ffn_gate.0.weight"; reader.Has(name)) {
    reader.Fail(Unimplemented(
        "tensor {} is of the old layout, with a tensor for each expert; use a newer file, or the "
        "checkpoint",
        name));
  }
}

}  // namespace

FeedForwardReader::FeedForwardReader(SpecReader& reader, const FeedForwardTraits& traits,
                                     int64_t width)
    : reader_(reader), traits_(traits), width_(width) {
  const int64_t count = reader.Integer("expert_count", 0);
  if (count == 0 && traits.experts != Experts::kAlways) return;
  if (traits.experts == Experts::kNever) {
    reader.Fail(InvalidArgument("expert_count is {}, but this architecture has no experts", count));
  } else {
    ReadMixtureSettings();
  }
}

void FeedForwardReader::ReadMixtureSettings() {
  settings_.count = reader_.Size("expert_count");
  settings_.used = reader_.Size("expert_used_count");
  if (settings_.used > settings_.count) {
    reader_.Fail(InvalidArgument("expert_used_count is {}, but there are only {} experts",
                                 settings_.used, settings_.count));
  }
  if (traits_.routing == Routing::kPlain) {
    CheckPlainRouting(reader_);
  } else {
    ReadRouting(reader_, traits_.routing, settings_);
  }
  CheckStacked(reader_);
  settings_.renormalize = reader_.Bool("expert_weights_norm", traits_.renormalize);
  dense_layers_ = reader_.Integer("leading_dense_block_count", 0);

  // Without its own key, feed_forward_length means one expert in some families and all the used
  // ones in others, so the tensors decide.
  constexpr std::string_view kInner = "expert_feed_forward_length";
  expert_inner_ = reader_.Integer(kInner, 0) != 0 ? reader_.Size(kInner)
                                                  : reader_.Rows("blk.0.ffn_gate_exps.weight");
  constexpr std::string_view kSharedInner = "expert_shared_feed_forward_length";
  constexpr std::string_view kSharedCount = "expert_shared_count";
  if (traits_.shared == SharedExpert::kIfCounted) {
    if (reader_.Integer(kSharedCount, 0) != 0) {
      shared_inner_ = reader_.Size(kSharedCount) * expert_inner_;
    }
  } else if (traits_.shared != SharedExpert::kNever && reader_.Integer(kSharedInner, 0) != 0) {
    shared_inner_ = reader_.Size(kSharedInner);
  } else if (traits_.shared == SharedExpert::kGated) {
    shared_inner_ = reader_.Size("feed_forward_length");
  }
}

FeedForwardSpec FeedForwardReader::Read(int layer) const {
  const std::string block = SpecReader::Block(layer);
  FeedForwardSpec spec = {.norm = reader_.Vector(block + traits_.norm, width_)};
  if (settings_.count == 0 || layer < dense_layers_) {
    spec.dense = ReadDense(block);
  } else {
    spec.experts = ReadExperts(block);
    if (shared_inner_ > 0) spec.dense = ReadShared(block);
  }
  return spec;
}

GatedSpec FeedForwardReader::ReadDense(const std::string& block) const {
  const int64_t inner = reader_.Size("feed_forward_length");
  GatedSpec spec = {.activation = traits_.activation};
  if (traits_.up_holds_gate) {
    const TensorSpec both = reader_.Matrix(block + "ffn_up.weight", 2 * inner, width_);
    spec.gate = both.Cut(0, inner);
    spec.up = both.Cut(inner, inner);
  } else {
    spec.gate = reader_.Matrix(block + "ffn_gate.weight", inner, width_);
    spec.up = reader_.Matrix(block + "ffn_up.weight", inner, width_);
  }
  spec.down = reader_.Linear(block + "ffn_down", width_, inner);
  return spec;
}

GatedSpec FeedForwardReader::ReadShared(const std::string& block) const {
  return {.gate = reader_.Matrix(block + "ffn_gate_shexp.weight", shared_inner_, width_),
          .up = reader_.Matrix(block + "ffn_up_shexp.weight", shared_inner_, width_),
          .down = {reader_.Matrix(block + "ffn_down_shexp.weight", width_, shared_inner_)},
          .activation = traits_.activation};
}

ExpertsSpec FeedForwardReader::ReadExperts(const std::string& block) const {
  ExpertsSpec spec = settings_;
  const auto stack = [&](const char* name, int64_t rows, int64_t columns) {
    return reader_.Stack(block + name, spec.count, rows, columns);
  };
  spec.router = reader_.Linear(block + "ffn_gate_inp", spec.count, width_, traits_.expert_biases);
  if (traits_.routing != Routing::kPlain) {
    spec.merit_biases = reader_.Optional(block + "exp_probs_b.bias", 1, spec.count);
  }
  if (const char* joined = "ffn_gate_up_exps.weight"; reader_.Has(block + joined)) {
    const TensorSpec both = stack(joined, 2 * expert_inner_, width_);
    spec.stacks.gate = both.Cut(0, expert_inner_);
    spec.stacks.up = both.Cut(expert_inner_, expert_inner_);
  } else {
    spec.stacks.gate = stack("ffn_gate_exps.weight", expert_inner_, width_);
    spec.stacks.up = stack("ffn_up_exps.weight", expert_inner_, width_);
  }
  spec.stacks.down = {stack("ffn_down_exps.weight", width_, expert_inner_)};
  spec.stacks.activation = traits_.activation;
  if (traits_.expert_biases) {
    spec.biases = {reader_.Matrix(block + "ffn_gate_exps.bias", spec.count, expert_inner_),
                   reader_.Matrix(block + "ffn_up_exps.bias", spec.count, expert_inner_),
                   reader_.Matrix(block + "ffn_down_exps.bias", spec.count, width_)};
  }
  if (traits_.shared == SharedExpert::kGated) {
    spec.shared_gate = reader_.Vector(block + "ffn_gate_inp_shexp.weight", width_);
  }
  return spec;
}

}  // namespace weft
