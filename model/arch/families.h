// One function for each model family. The table in model/spec.cc gives their GGUF names.
#pragma once

#include "model/arch/spec_reader.h"
#include "model/spec.h"

namespace weft {

ModelSpec DescribeDeepSeek2(SpecReader& reader);
ModelSpec DescribeGemma2(SpecReader& reader);
ModelSpec DescribeGemma3(SpecReader& reader);
ModelSpec DescribeGlm4Moe(SpecReader& reader);
ModelSpec DescribeGptOss(SpecReader& reader);
ModelSpec DescribeGranite(SpecReader& reader);
ModelSpec DescribeLlama(SpecReader& reader);
ModelSpec DescribeOlmoe(SpecReader& reader);
ModelSpec DescribePhi3(SpecReader& reader);
ModelSpec DescribeQwen2(SpecReader& reader);
ModelSpec DescribeQwen2Moe(SpecReader& reader);
ModelSpec DescribeQwen3(SpecReader& reader);
ModelSpec DescribeQwen35(SpecReader& reader);
ModelSpec DescribeQwen35Moe(SpecReader& reader);
ModelSpec DescribeQwen3Moe(SpecReader& reader);
ModelSpec DescribeQwen3Next(SpecReader& reader);

}  // namespace weft
