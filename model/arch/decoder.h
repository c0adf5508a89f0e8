// The pre-norm decoder that the families are variations of, under GGUF's standard names.
#pragma once

#include "model/arch/attention.h"
#include "model/arch/feed_forward.h"
#include "model/arch/spec_reader.h"
#include "model/spec.h"

namespace weft {

struct DecoderTraits {
  bool rope_pairs_halves = false;
  AttentionTraits attention;
  FeedForwardTraits feed_forward;
  MixerSpec (*read_mixer)(SpecReader&, const AttentionTraits&, int layer) = ReadAttention;
};

ModelSpec DescribeDecoder(SpecReader& reader, const DecoderTraits& traits);

}  // namespace weft
