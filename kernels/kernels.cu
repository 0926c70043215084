/* All kernels form one module, loaded whole so that no launch has to load code first. */
#include "kernels/barrier.cuh"
#include "kernels/line_test.cuh"
#include "kernels/move.cuh"
#include "kernels/multicast.cuh"
#include "kernels/packets.cuh"
#include "kernels/repack.cuh"
#include "kernels/short_move.cuh"
#include "kernels/steps.cuh"
