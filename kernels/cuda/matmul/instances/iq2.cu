#include "kernels/cuda/matmul/grid_decode.h"
#include "kernels/cuda/matmul/instances/kernels_of.h"

namespace weft::cuda::matmul {

template FormatKernels KernelsOf<Grid<quant::IQ2_XXS>>();
template FormatKernels KernelsOf<Grid<quant::IQ2_XS>>();
template FormatKernels KernelsOf<Grid<quant::IQ2_S>>();

}  // namespace weft::cuda::matmul
