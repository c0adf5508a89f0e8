#pragma once

#include "kernels/delta_net.h"

namespace weft::reference {

// For one sequence of the trail, after its copy.
void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, const SequenceRows& sequence,
                 Matrix output);

}  // namespace weft::reference
