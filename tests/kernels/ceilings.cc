#include "tests/kernels/ceilings.h"

#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {
namespace {

constexpr int kChains = 12;
constexpr int64_t kRounds = 1 << 20;

template <typename Vector, typename Operation>
int64_t RepeatInRegisters(Operation operation) {
  Vector sums[kChains] = {};
  for (int64_t round = 0; round < kRounds; ++round) {
    WEFT_UNROLL
    for (Vector& sum : sums) sum = InRegister(operation(sum));
  }
  return kRounds * kChains * kLanes;
}

int64_t MultiplyBytes() {
  const Words ones = InRegister(Words{} + 0x01010101);
#ifdef WEFT_QUAD_DOTS
  return 4 * RepeatInRegisters<Ints>([=](Ints sum) { return AddQuadDots(sum, ones, ones); });
#else
  // Without the widening that any real product needs now and then.
  return 4 * RepeatInRegisters<Shorts>(
                 [=](Shorts sum) { return sum + DotBytePairs(ones, InRegister(ones)); });
#endif
}

int64_t MultiplyFloats() {
  const Floats one = InRegister(Broadcast(1));
  return RepeatInRegisters<Floats>([=](Floats sum) { return Fma(one, one, sum); });
}

// Several streams keep more misses in flight than one.
int64_t Read(std::span<const std::byte> memory) {
  constexpr size_t kStreams = 4;
  const size_t length = memory.size() / kStreams;
  Words sum = {};
  for (size_t at = 0; at < length; at += sizeof(Words)) {
    WEFT_UNROLL
    for (size_t i = 0; i < kStreams; ++i) sum += Load<Words>(&memory[i * length + at]);
  }
  InRegister(sum);
  return static_cast<int64_t>(memory.size());
}

}  // namespace

CeilingLoops Ceilings() { return {MultiplyBytes, MultiplyFloats, Read}; }

}  // namespace weft::cpu::WEFT_ISA
