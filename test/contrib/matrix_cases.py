"""The benchmark's matrix, and the ranking of its cells."""

import csv
import subprocess
import sys
from itertools import product
from pathlib import Path

from case import OWN_GPUS, SIMULATOR, Case

BENCH = "contrib/bench/bench"
BRIEFLY = f"{BENCH} --matrix --milliseconds 1"
TARGETS = Path(__file__).parents[2] / "contrib/bench/targets.py"
MEMORIES = ("malloc", "pool", "private-vmm", "split-vmm", "managed", "arena")
PATTERNS = ("tight", "behind", "new", "many")


def every_cell_is_recorded_and_ranked(folder):
    with (folder / "matrix-mps-2.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["result"] for row in rows} == {"right"}
    times = {(row["loop"], row["bytes"], row["contender"]): float(row["value"]) for row in rows}
    for memory, pattern, size in product(MEMORIES, PATTERNS, ("8", "4096")):
        cell = (f"{memory}/{pattern}", size)
        for column in (
            "gpucoll",
            "floor",
            "stock",
            *(("sync-first", "kernels") * (pattern == "behind")),
        ):
            assert times[(*cell, column)] <= times[(*cell, f"{column}-p99")], (cell, column)
    ranking = subprocess.check_output([sys.executable, "-B", TARGETS, folder], text=True)
    assert " of 48 cells miss" in ranking, ranking


def runs():
    # Its arena takes most of a GPU, which other cases would then lack.
    yield Case(
        "bench_matrix",
        f"{BRIEFLY} --contenders gpucoll,floor,stock --collectives allreduce --sizes 8,4K "
        "--csv {scratch}/matrix-mps-2.csv",
        ranks=2,
        needs=("alone",),
        verify=every_cell_is_recorded_and_ranked,
    )
    yield Case(
        "bench_matrix_every_collective",
        f"{BRIEFLY} --collectives all --max-bytes 1K --memory split-vmm --patterns behind",
        environment=OWN_GPUS,
        once=("microseconds: median", r"\nneighbor_alltoall +8 +\S+ +\S+ \( *\d+\)"),
        never=("65536",),
    )
    yield Case(
        "bench_matrix_without_room",
        f"{BRIEFLY} --collectives bcast --sizes 256M,8 --memory managed,arena --patterns many",
        ranks=2,
        shows=(r"(?s)(268435456  left out: too little[^\n]*\nbcast +8 +\d.*){2}",),
        needs=SIMULATOR,
    )


def bad_options():
    for name, options, message in (
        ("memory", "--matrix --memory heap", "unknown name: heap"),
        ("empty_list", "--matrix --patterns ,", "the list is empty: --patterns"),
        ("sizes", "--matrix --sizes 1M --max-bytes 1K", "no size is left"),
        ("time", "--matrix --milliseconds 0", "takes 1 to 10000, not: 0"),
        ("contender", "--matrix --contenders staged", "nccl and stock, not: staged"),
        ("loops", "--matrix --loops tight", "not: --loops"),
        ("absent", "--memory pool", "need: --matrix"),
    ):
        yield Case(
            f"bench_matrix_bad_{name}", f"{BENCH} {options}", ranks=1, once=(message,), status=2
        )


def table(ranks, cells):
    """Takes each column's microseconds, by memory/pattern and size. Negative ones were wrong."""
    lines = ["device,ranks,collective,loop,bytes,contender,value,unit,result"]
    for (loop, size), times in cells.items():
        for column, us in times.items():
            result = "wrong" if us < 0 else "right"
            lines.append(f"GPU,{ranks},allreduce,{loop},{size},{column},{abs(us)},us,{result}")
    return "\n".join(lines) + "\n"


def ranking():
    mebibyte = 1 << 20
    two = {
        ("pool/tight", mebibyte): {"gpucoll": 150, "nccl": 100, "floor": 10},
        ("pool/tight", 8): {"gpucoll": 150, "nccl": 100, "floor": 10},
        ("malloc/tight", 8): {"gpucoll": 11, "nccl": 12, "floor": 10},
        ("malloc/new", 8): {"gpucoll": 11, "nccl": 10, "floor": 10},
        ("arena/tight", 8): {"gpucoll": 30, "nccl": 100, "floor": 10},
        ("arena/new", 8): {"gpucoll": -9000, "nccl": 1, "floor": 1},
    }
    eight = {
        ("malloc/behind", 8): {"gpucoll": 50, "floor": 50, "sync-first": 10},
        ("malloc/many", 8): {"gpucoll": 10, "gpucoll-p99": 80, "floor": 10},
        ("managed/new", 8): {"gpucoll": 24, "nccl": -1, "floor": 10},
        ("pool/behind", 8): {"gpucoll": 0, "gpucoll-p99": 0, "floor": 0},
        **{("pool/many", size): {"gpucoll": 3, "floor": 10} for size in (16, 32, 64)},
    }
    without_mps = {("pool/tight", 8): {"gpucoll": 1000, "floor": 1}}
    worst = (
        r"5.00  median / \(sync-first\) +8 ranks, allreduce, malloc/behind, 8 B +50.0 +- +- +50.0",
        r"4.00  p99 / \(2 x median\) +8 ranks, allreduce, malloc/many",
        r"3.00  median / \(nccl / 2\) +2 ranks, allreduce, pool/tight, 1048576 B",
        r"2.55  median / \(nccl / 1.7\) +2 ranks, allreduce, pool/tight, 8 B",
        r"2.00  median / \(1.2 x floor\) +8 ranks, allreduce, managed/new",
        r"1.10  median / \(nccl\) +2 ranks, allreduce, malloc/new",
        r"0.96  median / \(ob1\) +2 ranks, allreduce, malloc/tight",
        r"0.83  .* pool/behind",
        r"0.60  median / \(ucc\) +2 ranks, allreduce, arena/tight",
        r"0.25  .* pool/many",
    )
    yield Case(
        "bench_matrix_worst_cells",
        "{python} -B {source}/contrib/bench/targets.py {scratch}",
        ranks=0,
        files={
            "matrix-mps-2.csv": table(2, two),
            "matrix-mps-8.csv": table(8, eight),
            "matrix-ucc-mps-2.csv": table(2, {("arena/tight", 8): {"stock": 50}}),
            "matrix-ob1-mps-2.csv": table(2, {("malloc/tight", 8): {"stock": 11.5}}),
            "matrix-ucx-mps-2.csv": table(2, {("malloc/tight", 8): {"stock": 20}}),
            "matrix-4.csv": table(4, without_mps),
        },
        shows=(
            "without MPS .* MISSED in 1 of 1, most at 4 ranks, allreduce, pool/tight",
            "6 of 12 cells miss a target; 7 lack NCCL",
            "sync-first\n" + "".join(f" +{line}.*\n" for line in worst) + r"\Z",
        ),
    )


CASES = [*runs(), *bad_options(), *ranking()]
