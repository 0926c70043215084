/* One thread for each point. The device header lets the simulator run these too. */
#include "contrib/examples/conjugate_gradient.h"
#include "kernels/device.cuh"

namespace gpucoll
{

GPUCOLL_INLINE double &at(uint64_t array, int index = 0)
{
    return *reach<double>(array + index * sizeof(double));
}

/* q = A p for the five-point Laplacian, and the terms of p . q. */
GPUCOLL_ENTRY(cg_apply, cg_state_t, CG_POINTS, 1)
{
    const int i = static_cast<int>(thread_index());
    const double left = i % CG_WIDTH > 0 ? at(arguments.p, i - 1) : 0;
    const double right = i % CG_WIDTH < CG_WIDTH - 1 ? at(arguments.p, i + 1) : 0;

    at(arguments.q, i) = 4 * at(arguments.p, i) - left - right - at(arguments.p, i - CG_WIDTH) -
                         at(arguments.p, i + CG_WIDTH);
    at(arguments.terms, i) = at(arguments.p, i) * at(arguments.q, i);
}

GPUCOLL_ENTRY(cg_descend, cg_state_t, CG_POINTS, 1)
{
    const int i = static_cast<int>(thread_index());
    const double alpha = at(arguments.rr) / at(arguments.pq);

    at(arguments.x, i) += alpha * at(arguments.p, i);
    at(arguments.r, i) -= alpha * at(arguments.q, i);
    at(arguments.terms, i) = at(arguments.r, i) * at(arguments.r, i);
}

GPUCOLL_ENTRY(cg_turn, cg_state_t, CG_POINTS, 1)
{
    const int i = static_cast<int>(thread_index());

    at(arguments.p, i) =
        at(arguments.r, i) + at(arguments.next_rr) / at(arguments.rr) * at(arguments.p, i);
}

GPUCOLL_ENTRY(cg_sum, cg_sum_t, CG_POINTS, 1)
{
    const int i = static_cast<int>(thread_index());

    for (int half = CG_POINTS / 2; half > 0; half /= 2) {
        if (i < half) {
            at(arguments.terms, i) += at(arguments.terms, i + half);
        }
        block_barrier();
    }
    if (i == 0) {
        at(arguments.sum) = at(arguments.terms);
    }
}

} // namespace gpucoll
