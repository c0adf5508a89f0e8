// libFuzzer's targets. Each aborts if Weft breaks a promise, and may refuse any input.
#pragma once

#include <string_view>

#include "coordinator/served_model.h"

namespace weft::fuzz {

// The tiny one that $WEFT_FUZZ_MODEL names.
const ServedModel& Model();

void ApiRequest(std::string_view input);
void Gguf(std::string_view input);
void JobInput(std::string_view input);
void Schema(std::string_view input);
void StepPlan(std::string_view input);
void Template(std::string_view input);
void Tokenize(std::string_view input);

}  // namespace weft::fuzz
