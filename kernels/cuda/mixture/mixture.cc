#include "kernels/cuda/mixture/mixture.h"

#include "base/units.h"
#include "kernels/cuda/mixture/kernels.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda {

void Route(Stream& stream, Path path, ConstMatrix logits, const RoutingRule& rule,
           const Routes& routes, uint32_t* counts) {
  if (logits.rows == 0) return;
  const int experts = static_cast<int>(logits.columns);
  Launch(stream, path, RouteKernel(experts), {static_cast<int>(logits.rows)},
         {logits.data, routes.experts, routes.weights, counts, experts, rule});
}

void Mix(Stream& stream, Path path, const Mixture& mixture, Matrix residual) {
  if (residual.rows == 0) return;
  const Kernel<MixArguments> kernel = MixKernel();
  const int columns = static_cast<int>(residual.columns);
  Launch(stream, path, kernel,
         {static_cast<int>(residual.rows), DivideRoundingUp(columns, kernel.threads)},
         {mixture.routes.weights, mixture.outputs.data, mixture.shared.data, mixture.shared_gates,
          residual.data, columns, mixture.routes.used, mixture.scale});
}

}  // namespace weft::cuda
