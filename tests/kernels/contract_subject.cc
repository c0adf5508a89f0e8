#include "kernels/cpu/instruction_set.h"
#include "tests/kernels/contract/rig.h"

namespace weft::testing::contract {

Subject UnderTest() {
  const auto with = [](const CpuOptions& options) -> MakeBackend {
    return [=] { return Must(MakeCpuBackend(options)); };
  };
  Subject subject = {{with({}), with({.threads = 2}), with({.threads = 5})},
                     with({.mul_mat_q = false})};
  for (const InstructionSet& set : UsableInstructionSets()) {
    subject.variants.push_back(with({.instruction_set = {set.name.begin(), set.name.end()}}));
  }
  return subject;
}

}  // namespace weft::testing::contract
