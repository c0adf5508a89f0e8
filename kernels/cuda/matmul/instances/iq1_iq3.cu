#include "kernels/cuda/matmul/grid_decode.h"
#include "kernels/cuda/matmul/instances/kernels_of.h"

namespace weft::cuda::matmul {

template FormatKernels KernelsOf<Grid<quant::IQ1_S>>();
template FormatKernels KernelsOf<Grid<quant::IQ1_M>>();
template FormatKernels KernelsOf<Grid<quant::IQ3_XXS>>();
template FormatKernels KernelsOf<Grid<quant::IQ3_S>>();

}  // namespace weft::cuda::matmul
