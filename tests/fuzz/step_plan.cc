#include "base/status.h"
#include "coordinator/served_weights.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/fuzz/targets.h"
#include "worker/stage/stage.h"
#include "worker/weights/file_tensors.h"

namespace weft::fuzz {

// Plans, each after a byte of length. A stage of the whole model runs those that it accepts.
void StepPlan(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  const ModelSpec& spec = Model().spec();
  const ShardOptions options = {
      .layers = {0, spec.layer_count()},
      .limits = {.step_tokens = 80, .steps_in_flight = 2, .slots = 3, .pages = 4}};
  const std::unique_ptr<Backend> backend = MakeCpuBackend({}).value();
  FileTensors tensors(Model().weights().file());
  WeightLoader loader(tensors, *backend);
  const std::unique_ptr<Stage> stage = Stage::Load({loader}, spec, options).value();
  for (uint64_t step = 1; !input.empty(); ++step) {
    const std::string_view bytes = input.substr(1, static_cast<uint8_t>(input[0]));
    input.remove_prefix(1 + bytes.size());
    internal::StepPlan plan;
    if (!plan.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
    plan.set_step(step);
    if (!stage->Begin(std::move(plan)).ok()) return;
    for (bool done = false; !done;) {
      const absl::StatusOr<Stage::Yield> yield = stage->Resume(step);
      if (!yield.ok()) return;
      done = std::holds_alternative<Stage::Done>(*yield);
      WEFT_CHECK(done || std::holds_alternative<Stage::Pause>(*yield));
    }
  }
}

}  // namespace weft::fuzz
