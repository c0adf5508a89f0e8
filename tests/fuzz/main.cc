#include <cstdlib>
#include <map>

#include "base/status.h"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {
namespace {

const char* Setting(const char* name) {
  WEFT_CHECK(std::getenv(name) != nullptr);
  return std::getenv(name);
}

}  // namespace

const ServedModel& Model() {
  static const auto model = ServedModel::Open({Setting("WEFT_FUZZ_MODEL")}).value();
  return *model;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto target =
      std::map<std::string_view, void (*)(std::string_view)>{
          {"api_request", ApiRequest}, {"gguf", Gguf},          {"job_input", JobInput},
          {"schema", Schema},          {"step_plan", StepPlan}, {"template", Template},
          {"tokenizer", Tokenize},
      }
          .at(Setting("WEFT_FUZZ_TARGET"));
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace weft::fuzz
