"""Times a step of a plain mpi4py program in PyTorch, CuPy or JAX, and checks its result.

Usage: mpirun -n RANKS python3 frameworks.py torch|cupy|jax|halo
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpi4py import MPI

WARM_UP = 20
TIMED = 200
COMM = MPI.COMM_WORLD

Collective = Callable[[Any, Any], None]


@dataclass
class Program:
    title: str
    collective: Collective
    step: Callable[[Collective], Any]
    synchronize: Callable[[], None]
    is_right: Callable[[Any], bool]


def training() -> Program:
    import torch

    width = 1024
    torch.cuda.set_device(COMM.rank % torch.cuda.device_count())
    torch.manual_seed(1)
    layers = [each for _ in range(4) for each in (torch.nn.Linear(width, width), torch.nn.Tanh())]
    model = torch.nn.Sequential(*layers).cuda()
    batches = torch.randn(COMM.size, 256, width).cuda()

    def gradients(batch: Any) -> list[Any]:
        model.zero_grad()
        model(batch).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    def step(allreduce: Collective) -> list[Any]:
        summed = gradients(batches[COMM.rank])
        for gradient in summed:
            allreduce(MPI.IN_PLACE, gradient)
        return summed

    def is_right(summed: list[Any]) -> bool:
        pairs = zip(summed, gradients(batches), strict=True)
        return all((found - wanted).norm() < 1e-4 * wanted.norm() for found, wanted in pairs)

    title = "PyTorch, 8 gradients of 16 MiB in all"
    return Program(title, COMM.Allreduce, step, torch.cuda.synchronize, is_right)


def fft() -> Program:
    import cupy

    cupy.cuda.Device(COMM.rank % cupy.cuda.runtime.getDeviceCount()).use()
    rows = 4096 // COMM.size
    side = rows * COMM.size
    own = slice(COMM.rank * rows, (COMM.rank + 1) * rows)
    cupy.random.seed(1)
    field = cupy.random.rand(side, side, dtype=cupy.float32).astype(cupy.complex64) - 0.5

    def step(alltoall: Collective) -> Any:
        sent = cupy.fft.fft(field[own]).reshape(rows, COMM.size, rows).transpose(1, 0, 2).copy()
        received = cupy.empty_like(sent)
        alltoall(sent, received)
        return cupy.fft.fft(received.reshape(side, rows), axis=0)

    def is_right(found: Any) -> bool:
        wanted = cupy.fft.fft2(field)[:, own]
        return bool(cupy.linalg.norm(found - wanted) < 1e-4 * cupy.linalg.norm(wanted))

    title = f"CuPy, an FFT of {side} x {side} in slabs"
    return Program(title, COMM.Alltoall, step, cupy.cuda.runtime.deviceSynchronize, is_right)


def jax_sum() -> Program:
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(0.75 / COMM.size))
    import cupy
    import jax

    index = COMM.rank % jax.device_count()
    cupy.cuda.Device(index).use()
    pattern = jax.device_put(jax.numpy.arange(1 << 22) % 100, jax.devices()[index])
    compute = jax.jit(lambda values: (values + COMM.rank).astype("float32"))

    def step(allreduce: Collective) -> Any:
        """JAX has streams of its own, and its arrays may not be written."""
        summed = cupy.empty(pattern.size, cupy.float32)
        values = compute(pattern).block_until_ready()
        # JAX refuses mpi4py's way of asking for an array through DLPack.
        sent = MPI.buffer.fromaddress(values.unsafe_buffer_pointer(), values.nbytes, readonly=True)
        allreduce([sent, MPI.FLOAT], summed)
        return jax.numpy.from_dlpack(summed)

    def is_right(found: Any) -> bool:
        return bool((found == pattern * COMM.size + sum(range(COMM.size))).all())

    title = "JAX, an array of 16 MiB"
    return Program(title, COMM.Allreduce, step, cupy.cuda.runtime.deviceSynchronize, is_right)


def stencil() -> Program:
    import cupy

    cupy.cuda.Device(COMM.rank % cupy.cuda.runtime.getDeviceCount()).use()
    rows, columns = 1024, 4096
    cupy.random.seed(1)
    field = cupy.random.rand(COMM.size * rows, columns)
    own = slice(COMM.rank * rows, (COMM.rank + 1) * rows)
    slab = cupy.zeros((rows + 2, columns))
    neighbours = ((COMM.rank - 1) % COMM.size, (COMM.rank + 1) % COMM.size)

    def exchange(edges: Any, ghosts: Any) -> None:
        requests = [COMM.Irecv(ghosts[side], neighbours[side], 1 - side) for side in range(2)]
        requests += [COMM.Isend(edges[side], neighbours[side], side) for side in range(2)]
        MPI.Request.Waitall(requests)

    def step(halo: Collective) -> Any:
        slab[1:-1] = field[own]
        halo((slab[1], slab[-2]), (slab[0], slab[-1]))
        return slab[:-2] + slab[2:]

    def is_right(found: Any) -> bool:
        return bool((found == (cupy.roll(field, 1, 0) + cupy.roll(field, -1, 0))[own]).all())

    title = "CuPy, a stencil with a halo of two rows of 32 KiB"
    return Program(title, exchange, step, cupy.cuda.runtime.deviceSynchronize, is_right)


def time_steps(program: Program, collective: Collective) -> tuple[list[float], Any]:
    """The slowest rank's time for each, and the last one's result."""
    seconds = []
    for _ in range(WARM_UP + TIMED):
        COMM.Barrier()
        start = time.perf_counter()
        result = program.step(collective)
        program.synchronize()
        seconds.append(time.perf_counter() - start)
    return [max(step) for step in zip(*COMM.allgather(seconds[WARM_UP:]), strict=True)], result


def main() -> int:
    programs = {"torch": training, "cupy": fft, "jax": jax_sum, "halo": stencil}
    if len(sys.argv) != 2 or sys.argv[1] not in programs:
        sys.exit(__doc__)
    program = programs[sys.argv[1]]()

    def after_a_sync(sent: Any, received: Any) -> None:
        program.synchronize()
        program.collective(sent, received)

    def skip(_sent: Any, _received: Any) -> None:
        pass

    lines = [f"{program.title}, microseconds: median, 99th percentile"]
    all_right = True
    for name, collective in (
        ("as written", program.collective),
        ("after a sync", after_a_sync),
        ("without MPI", skip),
    ):
        seconds, result = time_steps(program, collective)
        right = collective is skip or COMM.allreduce(program.is_right(result), MPI.LAND)
        median, tail = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
        lines.append(f"{name:14}{1e6 * median:9.0f}{1e6 * tail:9.0f}{'' if right else '  WRONG'}")
        all_right &= right
    if COMM.rank == 0:
        print("\n".join(lines))
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main())
