#include "kernels/cpu/instruction_set.h"

#include "kernels/cpu/kernel_table.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace weft {

std::vector<InstructionSet> UsableInstructionSets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  // The builtin also asks whether the kernel saves the registers, but not every compiler's knows
  // these two.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C) != 0;
  const bool has_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI) != 0;
  if (has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      if (__builtin_cpu_supports("avx512vnni")) sets.push_back({"avx512", &cpu::avx512::Kernels()});
      sets.push_back({"avx512-bw", &cpu::avx512_bw::Kernels()});
    }
    if (has_vnni) sets.push_back({"avx-vnni", &cpu::avx_vnni::Kernels()});
    sets.push_back({"avx2", &cpu::avx2::Kernels()});
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back({"neon", &cpu::neon::Kernels()});
#endif
  sets.push_back({kPortableSet, &cpu::portable::Kernels()});
  return sets;
}

}  // namespace weft
