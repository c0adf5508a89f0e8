// The integer half of mul_mat_q, in the form that suits the instruction set.
#pragma once

#include "kernels/cpu/simd/vector.h"

#ifdef WEFT_QUAD_DOTS
#include "kernels/cpu/simd/quad_dots.h"
#else
#include "kernels/cpu/simd/pair_dots.h"
#endif
