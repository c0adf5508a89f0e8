// Ordinary attention, under GGUF's standard names.
#pragma once

#include "model/arch/spec_reader.h"
#include "model/spec.h"

namespace weft {

enum class QueryKeyNorm { kNone, kEachHead, kEachHeadIfPresent, kAllHeads };

struct AttentionTraits {
  QueryKeyNorm query_key_norm = QueryKeyNorm::kNone;
  bool gated = false;  // Each head's rows of the query matrix are followed by its gate's.
};

int ReadHeadSize(SpecReader& reader);
MixerSpec ReadAttention(SpecReader& reader, const AttentionTraits& traits, int layer);

// Gives a window to all but the last of every `period` layers, unless the file has its own pattern.
void AlternateWindows(SpecReader& reader, int window, int period, ModelSpec& spec);

}  // namespace weft
