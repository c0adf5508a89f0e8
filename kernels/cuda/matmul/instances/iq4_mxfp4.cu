#include "kernels/cuda/matmul/instances/kernels_of.h"

namespace weft::cuda::matmul {

template FormatKernels KernelsOf<IQ4_NL>();
template FormatKernels KernelsOf<IQ4_XS>();
template FormatKernels KernelsOf<MXFP4>();

}  // namespace weft::cuda::matmul
