// kernels/cuda/device/ptx.h for the host. That file says what each primitive does.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device/types.h"
#include "tests/support/cuda/device/bus.h"
#include "tests/support/cuda/device/halves.h"

#define WEFT_DEVICE inline
#define WEFT_HOST_DEVICE inline
#define WEFT_DEVICE_TABLE inline constexpr
#define WEFT_KERNEL(...) void
#define WEFT_UNROLL
#define WEFT_NO_UNROLL

namespace weft::cuda::emulator {

inline constexpr int kMostWgmmaColumns = 256;

// Where a kernel calls a primitive.
struct Site {
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
  const char* file;
  int line;
};

// The thread that is running. One host thread runs all kernels.
struct Place {
  int thread;
  int threads;
  Index3 block;
  Index3 grid;
  std::byte* shared;
};
extern Place place;

uint32_t ShuffleWord(uint32_t value, int lane, Site site);
void CheckAlignment(const void* address, int bytes, Site site);
void StartCopy(void* shared, Words<4> data, Site site);
void LandCopies(int pending_groups);
Words<4> LoadMatrices(uint32_t address, bool transposed, Site site);
void StartWgmma(float* sums, const Words<4>& a, uint64_t b, int columns, bool transposed,
                bool accumulate, Site site);
void FinishWgmmas(int pending_groups, Site site);

// It is inline so that AddressSanitizer sees the load.
template <int kCount>
Words<kCount> LoadAligned(const void* global, Site site) {
  if (reinterpret_cast<uintptr_t>(global) % (4 * kCount)) CheckAlignment(global, 4 * kCount, site);
  if (any_mapped) ReadOverBus(global, 4 * kCount);
  Words<kCount> words;
  __builtin_memcpy(&words, global, sizeof words);
  return words;
}

}  // namespace weft::cuda::emulator

namespace weft::cuda {

// On an older emulated card, running one of Hopper's primitives is an error.
inline constexpr bool kHopperCode = true;

// ---- Threads ----

inline int ThreadIndex() { return emulator::place.thread; }
inline int BlockThreads() { return emulator::place.threads; }
inline Index3 BlockIndex() { return emulator::place.block; }
inline Index3 GridSize() { return emulator::place.grid; }

void SyncBlock(emulator::Site site = {});
void SyncWarp(emulator::Site site = {});

template <typename T>
T Shuffle(T value, int lane, emulator::Site site = {}) {
  return std::bit_cast<T>(emulator::ShuffleWord(std::bit_cast<uint32_t>(value), lane, site));
}
template <typename T>
T ShuffleXor(T value, int mask, emulator::Site site = {}) {
  return Shuffle(value, ThreadIndex() ^ mask, site);
}
uint32_t Ballot(bool vote, emulator::Site site = {});

inline uint32_t AtomicAdd(uint32_t* address, uint32_t value) { return (*address += value) - value; }
inline uint64_t AtomicAdd(uint64_t* address, uint64_t value) { return (*address += value) - value; }
inline void FenceDevice() {}

inline void LetNextKernelStart() {}
void WaitForPreviousKernel(emulator::Site site = {});

// ---- Arithmetic ----

inline uint32_t FloatBits(float value) { return std::bit_cast<uint32_t>(value); }
inline float FloatFromBits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int CountOnes(uint32_t bits) { return std::popcount(bits); }

// These are not correctly rounded, so that no test comes to expect that of a GPU.
inline float Exp2(float x) { return x < -126 ? 0 : FloatFromBits(FloatBits(exp2f(x)) & ~1U); }
inline float Reciprocal(float x) {
  const auto flush = [](float value) { return fabsf(value) < 0x1p-126F ? value * 0 : value; };
  const float nearest = 1 / flush(x);
  const bool rounded_outward = fmaf(nearest, x, -1) > 0 && !std::isinf(nearest);
  return flush(FloatFromBits(FloatBits(nearest) - rounded_outward));
}

inline uint32_t MaskOr(uint32_t value, uint32_t mask, uint32_t bits) {
  return (value & mask) | bits;
}
inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

inline Half2 ToHalves(float low, float high) {
  return emulator::Narrow(emulator::FloatPair{low, high});
}
inline float LowFloat(Half2 halves) { return emulator::Widen(halves)[0]; }
inline float HighFloat(Half2 halves) { return emulator::Widen(halves)[1]; }
inline Half2 BothLow(Half2 halves) { return (halves & 0xFFFF) * 0x10001; }
inline Half2 BothHigh(Half2 halves) { return (halves >> 16) * 0x10001; }

// An f32 holds a product of halves exactly, and a difference closely enough to round it again.
inline Half2 HalfSubtract(Half2 a, Half2 b) {
  return emulator::Narrow(emulator::Widen(a) - emulator::Widen(b));
}
inline Half2 HalfMultiply(Half2 a, Half2 b) {
  return emulator::Narrow(emulator::Widen(a) * emulator::Widen(b));
}
inline Half2 HalfFma(Half2 a, Half2 b, Half2 c) {
  return emulator::Narrow(
      emulator::AddToOdd(emulator::Widen(a) * emulator::Widen(b), emulator::Widen(c)));
}

// ---- Memory ----

inline std::byte* SharedMemory() { return emulator::place.shared; }
uint32_t SharedAddress(const void* shared);

template <int kCount>
Words<kCount> LoadStreaming(const Words<kCount>* global, emulator::Site site = {}) {
  return emulator::LoadAligned<kCount>(global, site);
}

inline uint32_t LoadFromTable(const uint16_t* global) { return *global; }

// A card ignores a bad address. Here it is read, and so checked.
inline void PrefetchToL1(const void* global) {
  static_cast<void>(*static_cast<const volatile char*>(global));
  if (emulator::any_mapped) emulator::ReadOverBus(global, 128);
}
inline void PrefetchToL2(const void* global) { PrefetchToL1(global); }

inline void CopyAsync(void* shared, const void* global, emulator::Site site = {}) {
  emulator::StartCopy(shared, emulator::LoadAligned<4>(global, site), site);
}
void CommitCopies();
template <int kPending>
void WaitForCopies() {
  emulator::LandCopies(kPending);
}

// ---- Tensor cores, a warp at a time ----

void Mma(float* sums, const Words<4>& a, Half2 b0, Half2 b1, emulator::Site site = {});

template <bool kTransposed = false>
Words<4> LoadMatrices(uint32_t address, emulator::Site site = {}) {
  return emulator::LoadMatrices(address, kTransposed, site);
}

// ---- Hopper: barriers in shared memory, and bulk copies ----

void InitBarrier(uint64_t* barrier, int arrivals, emulator::Site site = {});
void Arrive(uint64_t* barrier, emulator::Site site = {});
void ArriveExpectingBytes(uint64_t* barrier, int bytes, emulator::Site site = {});
void WaitForPhase(uint64_t* barrier, int phase, emulator::Site site = {});
void BulkCopy(void* shared, const void* global, int bytes, uint64_t* barrier,
              emulator::Site site = {});
void FenceAsyncProxy(emulator::Site site = {});

// ---- Hopper: tensor cores, four warps at a time ----

void WgmmaFence(emulator::Site site = {});
void WgmmaCommit(emulator::Site site = {});
template <int kPending>
void WgmmaWait(emulator::Site site = {}) {
  emulator::FinishWgmmas(kPending, site);
}
template <int kCount>
void Pin(float (&)[kCount]) {}

template <int kColumns, bool kTransposed = false>
void Wgmma(float* sums, const Words<4>& a, uint64_t b, bool accumulate, emulator::Site site = {}) {
  static_assert(kColumns % 8 == 0 && kColumns <= emulator::kMostWgmmaColumns);
  emulator::StartWgmma(sums, a, b, kColumns, kTransposed, accumulate, site);
}

}  // namespace weft::cuda
