"""Prints each speed and memory target of the collectives beside its figure, and then the
worst cells of the matrix.

It reads the CSV files in a folder of gpu-pass. A missed target is only printed, and the time of
a wrong result is left out.
"""

import argparse
import csv
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

MEBIBYTE = 1 << 20
SHORT = range(4 * MEBIBYTE + 1)
LONG = range(SHORT.stop, 1 << 40)
EVERY_SIZE = range(LONG.stop)
WORST_CELLS = 10
PEER_MPIS = ("ob1", "ucx", "ucc")


class Point(NamedTuple):
    ranks: int
    collective: str
    loop: str  # in the matrix, memory/pattern
    size: int

    def __str__(self) -> str:
        return f"{self.ranks} ranks, {self.collective}, {self.loop}, {self.size} B"


Figures = dict[Point, float]
Key = TypeVar("Key")
Read = TypeVar("Read")


@dataclass
class Results:
    """Figures by run and contender. A run is a file's name without its number of ranks."""

    figures: dict[tuple[str, str], Figures]

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "Results":
        figures: dict[tuple[str, str], Figures] = {}
        for path in paths:
            with path.open(newline="", encoding="utf-8-sig") as file:
                for row in csv.DictReader(file):
                    if row["result"] != "right":
                        continue
                    point = Point(
                        int(row["ranks"]), row["collective"], row["loop"], int(row["bytes"])
                    )
                    key = (path.stem.rpartition("-")[0], row["contender"])
                    figures.setdefault(key, {})[point] = float(row["value"])
        return cls(figures)

    def of(
        self, run: str, contender: str, loop: str = "tight", sizes: range = EVERY_SIZE
    ) -> Figures:
        return {
            point: value
            for point, value in self.figures.get((run, contender), {}).items()
            if point.loop == loop and point.size in sizes
        }

    def ratios(
        self, run: str, above: str, below: str, loop: str = "tight", sizes: range = EVERY_SIZE
    ) -> Figures:
        return divided(self.of(run, above, loop, sizes), self.of(run, below, loop, sizes))


def divided(above: dict[Key, float], below: dict[Key, float]) -> dict[Key, float]:
    return {point: above[point] / below[point] for point in above if point in below}


def less(first: dict[Key, float], second: dict[Key, float]) -> dict[Key, float]:
    return {point: first[point] - second[point] for point in first if point in second}


def best(*contenders: dict[Key, float]) -> dict[Key, float]:
    points = {point for figures in contenders for point in figures}
    return {p: min(figures[p] for figures in contenders if p in figures) for p in points}


def show(what: str, figures: dict[Key, float], relation: str, target: float) -> None:
    if not figures:
        print(f"{what:<52} not measured")
        return
    sign = 1 if relation == "<=" else -1
    misses = [point for point, value in figures.items() if sign * (value - target) > 0]
    span = f"{min(figures.values()):.2f} to {max(figures.values()):.2f}"
    verdict = "met"
    if misses:
        worst = max(misses, key=lambda point: sign * figures[point])
        verdict = f"MISSED in {len(misses)} of {len(figures)}, most at {worst}"
    print(f"{what:<52} {span:>14}  {relation} {target:<4g} {verdict}")


def show_host(results: Results) -> None:
    """A call may cost 0.3 us or 10% more than without gpucoll, whichever is larger."""
    for loop in ("host", "host-mapped"):
        stock = results.of("host", "stock", loop)
        added = less(results.of("host", "gpucoll", loop), stock)
        allowed = {point: max(0.3, us / 10) for point, us in stock.items()}
        show(f"{loop}: time added / time allowed", divided(added, allowed), "<=", 1)
    ratios = results.ratios("host", "gpucoll", "stock", "host-set-up")
    ratios = {point: ratio for point, ratio in ratios.items() if point.collective == "communicator"}
    show("host: a communicator, gpucoll / stock", ratios, "<=", 1.2)


def show_allreduce(results: Results) -> None:
    for run in ("default", "default-mps"):
        for loop in ("tight", "rotate", "solver"):
            for name, sizes in {"to 4 MiB": SHORT, "longer": LONG}.items():
                if loop != "rotate" or sizes is SHORT:
                    ratios = results.ratios(run, "gpucoll", "floor", loop, sizes)
                    show(f"{run}, {loop}, {name}: gpucoll / floor", ratios, "<=", 1.2)
        first = results.of(run, "gpucoll", "first-call")
        show(f"{run}: first call, ms", {p: us / 1000 for p, us in first.items()}, "<=", 50)
        memory = results.of(run, "gpucoll", "gpu-memory")
        show(f"{run}: MiB a rank", {p: mib / p.ranks for p, mib in memory.items()}, "<=", 64)
    for loop in ("tight", "rotate", "solver"):
        for peer, target in {"nccl": 1.7, "nccl-window": 1}.items():
            ratios = results.ratios("default-mps", peer, "gpucoll", loop)
            show(f"{loop}: {peer} / gpucoll", ratios, ">=", target)


def show_algorithms(results: Results) -> None:
    ratios = results.ratios("own-gpu-mps", "nccl-window", "gpucoll")
    show("share_gpu 0: nccl-window / gpucoll", ratios, ">=", 1)
    for algorithm in ("ring", "tree"):
        for protocol in ("ll", "ll128", "simple"):
            ratios = results.ratios(f"{algorithm}-{protocol}-mps", "nccl", "gpucoll")
            show(f"{algorithm} in {protocol}: nccl / gpucoll", ratios, ">=", 1)
    ratios = divided(
        results.of("reproducible-mps", "gpucoll"), results.of("own-gpu-mps", "gpucoll")
    )
    show("reproducible / not, in two jobs", ratios, "<=", 1.3)


def unhidden(results: Results, run: str) -> Figures:
    """What an Iallreduce adds to the computing beside it, as a share of its time alone."""
    both, compute, alone = (
        {p._replace(loop="both"): us for p, us in results.of(run, "gpucoll", loop).items()}
        for loop in ("both", "compute-alone", "sum-alone")
    )
    return divided(less(both, compute), alone)


def show_collectives(results: Results) -> None:
    for run in ("collectives", "collectives-mps"):
        ours = results.of(run, "gpucoll")
        for name, sizes in {"to 4 MiB": SHORT, "longer": LONG}.items():
            ratios = results.ratios(run, "gpucoll", "floor", sizes=sizes)
            show(f"{run}, {name}: gpucoll / floor", ratios, "<=", 1.3)
        for form, target in {"nonblocking": 2, "persistent": 0}.items():
            show(f"{run}: us that {form} adds", less(results.of(run, form), ours), "<=", target)
        show(f"{run}: share of a sum left unhidden", unhidden(results, run), "<=", 0.5)
        subarrays = results.of(run, "gpucoll", "transpose-y")
        subarrays |= results.of(run, "gpucoll", "transpose-z")
        contiguous = {
            point._replace(collective="alltoallw"): value
            for point, value in subarrays.items()
            if point.collective == "alltoall"
        }
        show(f"{run}: subarrays / contiguous", divided(subarrays, contiguous), "<=", 1.5)
    peers = {
        "NCCL": best(*(results.of("collectives-mps", c) for c in ("nccl", "nccl-window"))),
        "Open MPI, in its own job,": best(
            *(results.of(r, "stock") for r in ("ob1-mps", "ucx-mps"))
        ),
        "UCC, in its own job,": results.of("ucc-mps", "stock"),
    }
    for peer, theirs in peers.items():
        ratios = divided(theirs, results.of("collectives-mps", "gpucoll"))
        show(f"every collective: {peer} / gpucoll", ratios, ">=", 1)


def show_streams(results: Results) -> None:
    for ours, theirs in {"enqueued": "nccl", "enqueued-window": "nccl-window"}.items():
        for loop in ("stream", "graph"):
            ratios = results.ratios("streams-mps", theirs, ours, loop)
            show(f"{loop}: {theirs} / {ours}", ratios, ">=", 1)
        show(f"{ours}: host's us for a call", results.of("streams-mps", ours, "enqueue"), "<=", 4)


def matrix_cells(results: Results, run: str) -> dict[Point, dict[str, float]]:
    """Each column's time, in the cells where gpucoll has one."""
    cells: dict[Point, dict[str, float]] = {}
    for (its_run, column), figures in results.figures.items():
        if its_run == run:
            for point, us in figures.items():
                # What is left of a short call, less the kernels before it, can be noise around 0.
                cells.setdefault(point, {})[column] = max(us, 1)
    return {point: times for point, times in cells.items() if "gpucoll" in times}


def allowances(size: int, times: dict[str, float]) -> dict[str, float]:
    """The longest median that each target allows gpucoll in a cell, if its peers were measured."""
    allowed = {}
    if "nccl" in times:
        lead = 2 if size >= MEBIBYTE else 1.7
        allowed[f"nccl / {lead}"] = times["nccl"] / lead
    if "floor" in times:
        allowed["1.2 x floor"] = 1.2 * times["floor"]
    # Either of those two will do.
    allowed = dict(sorted(allowed.items(), key=lambda item: item[1])[-1:])
    rivals = ("nccl", "sync-first", *PEER_MPIS)
    return allowed | {rival: times[rival] for rival in rivals if rival in times}


def excesses(size: int, times: dict[str, float]) -> dict[str, float]:
    """For each target of a cell, gpucoll's time as a multiple of what it allows."""
    median = times["gpucoll"]
    found = {f"median / ({name})": median / us for name, us in allowances(size, times).items()}
    if "gpucoll-p99" in times:
        found["p99 / (2 x median)"] = times["gpucoll-p99"] / (2 * median)
    return found


def show_worst_cells(cells: dict[Point, dict[str, float]]) -> None:
    ranked = []
    for point, times in cells.items():
        if found := excesses(point.size, times):
            target = max(found, key=found.__getitem__)
            ranked.append((found[target], point, target))
    ranked.sort(reverse=True)
    if not ranked:
        print(f"{'matrix-mps: the worst cells':<52} not measured")
        return
    misses = sum(excess > 1 for excess, _, _ in ranked)
    without_nccl = sum("nccl" not in cells[point] for _, point, _ in ranked)
    print(f"\nmatrix-mps: {misses} of {len(ranked)} cells miss a target; {without_nccl} lack NCCL.")
    print("The worst, in microseconds. A ratio over 1 is a miss.")
    columns = ("gpucoll", "gpucoll-p99", "nccl", "floor", "sync-first")
    print(f"{'ratio':>6}  {'of':<22} {'cell':<58}", *(f"{column:>11}" for column in columns))
    for excess, point, target in ranked[:WORST_CELLS]:
        shown = (f"{cells[point][c]:11.1f}" if c in cells[point] else f"{'-':>11}" for c in columns)
        print(f"{excess:6.2f}  {target:<22} {point!s:<58}", *shown)


def show_matrix(results: Results) -> None:
    shortest = {
        point: times["gpucoll"]
        for point, times in matrix_cells(results, "matrix").items()
        if (point.collective, point.size) == ("allreduce", 8) and point.loop.endswith("/tight")
    }
    show("matrix: us for 8 B on any memory, without MPS", shortest, "<=", 50)
    cells = matrix_cells(results, "matrix-mps")
    for peer in PEER_MPIS:
        theirs = results.figures.get((f"matrix-{peer}-mps", "stock"), {})
        for point in theirs.keys() & cells.keys():
            cells[point][peer] = theirs[point]
    show_worst_cells(cells)


def read_folder(description: str, read: Callable[[list[Path]], Read]) -> Read:
    """Reads the CSV files of the folder that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("results", type=Path)
    folder = parser.parse_args().results
    paths = sorted(folder.glob("*.csv"))
    if not paths:
        sys.exit(f"{folder} holds no CSV file")
    try:
        return read(paths)
    except KeyError as column:
        sys.exit(f"a file in {folder} has no column {column}")
    except (OSError, ValueError) as error:
        sys.exit(f"{folder}: {error}")


def main() -> None:
    results = read_folder(__doc__, Results.read)
    for section in (show_allreduce, show_host, show_algorithms, show_collectives, show_streams):
        section(results)
    show_matrix(results)


if __name__ == "__main__":
    main()
