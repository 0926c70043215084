"""Prints each target of sends and receives beside its figure.

It reads the files RUN-PART.csv that gpu-pass leaves in its folder `messages`. The runs are
gpucoll, off (with pml_gpucoll_enable 0), unordered (with pml_gpucoll_follow_default_stream 0),
and ob1 and ucx (a CUDA-aware Open MPI).
A missed target is only printed, and a wrong result has no figure.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from targets import best, divided, less, read_folder, show

PEER_MPIS = ("ob1", "ucx")
CALLS_WITH_A_BUFFER = 2  # for a message
# "Linear" and "bounded" need figures to be judged by. This one leaves room for caches and noise.
SLACK = 2


class Cell(NamedTuple):
    ranks: int
    memory: str
    size: int
    form: str

    def __str__(self) -> str:
        return f"{self.ranks} ranks, {self.memory}, {self.size} {self.form}".rstrip()


Figures = dict[Cell, float]


class Results:
    """Medians by run, part and contender."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.medians: dict[tuple[str, str, str], Figures] = {}
        self.wrong: list[str] = []
        for path in paths:
            with path.open(newline="", encoding="utf-8-sig") as file:
                for row in csv.DictReader(file):
                    key = (path.stem.rpartition("-")[0], row["part"], row["contender"])
                    cell = Cell(int(row["ranks"]), row["memory"], int(row["size"]), row["form"])
                    if row["result"] == "right":
                        self.medians.setdefault(key, {})[cell] = float(row["median"])
                    else:
                        self.wrong.append(f"{', '.join(key)}, {cell}")

    def of(self, part: str, run: str = "gpucoll", contender: str = "mpi") -> Figures:
        return self.medians.get((run, part, contender), {})

    def at_best(self, part: str, contender: str, runs: Iterable[str] = ()) -> Figures:
        """In whichever form and run it is fastest. The cells have no form."""
        return best(
            *(
                {cell._replace(form=""): median}
                for run in runs or ("gpucoll", "off", *PEER_MPIS)
                for cell, median in self.of(part, run, contender).items()
            )
        )

    def peers(self, part: str) -> dict[str, Figures]:
        return {
            "open-mpi": self.at_best(part, "mpi", PEER_MPIS),
            "nccl": self.at_best(part, "nccl"),
            "staged": self.at_best(part, "staged"),
        }


def in_form(figures: Figures, form: str) -> Figures:
    return {cell._replace(form=""): value for cell, value in figures.items() if cell.form == form}


def show_table(title: str, columns: dict[str, Figures]) -> None:
    print(f"\n{title:<44}", *(f"{name:>10}" for name in columns))
    for cell in sorted({cell for figures in columns.values() for cell in figures}):
        shown = (f"{f[cell]:10.1f}" if cell in f else f"{'-':>10}" for f in columns.values())
        print(f"{cell!s:<44}", *shown)


def show_halos(results: Results) -> None:
    ours = {f: in_form(results.of("halo"), f) for f in ("packed", "subarray", "persistent")}
    peers = results.peers("halo")
    yardstick = results.at_best("halo", "alltoallv", ["gpucoll"])
    unordered = {"unordered": in_form(results.of("halo", "unordered"), "packed")}
    show_table("halo, us", ours | unordered | peers | {"alltoallv": yardstick})
    for form, times in ours.items():
        show(f"halo, {form}: best peer / gpucoll", divided(best(*peers.values()), times), ">=", 2)
        show(f"halo, {form}: gpucoll / alltoallv", divided(times, yardstick), "<=", 1.5)


def show_pingpongs(results: Results) -> None:
    ours = in_form(results.of("pingpong"), "one-way")
    peers = results.peers("pingpong")
    floor = results.at_best("pingpong", "floor", ["gpucoll"])
    show_table("one message, us", {"gpucoll": ours} | peers | {"floor": floor})
    show("one message: best peer / gpucoll", divided(best(*peers.values()), ours), ">=", 1)
    reused = {cell: us for cell, us in ours.items() if cell.memory == "malloc"}
    show("one message, malloc: gpucoll / floor", divided(reused, floor), "<=", 1.3)


def show_host(results: Results) -> None:
    before, after = (
        less(results.of(part), results.of(part, "off")) for part in ("host", "host-after-cuda")
    )
    show_table("host, ns added to a message", {"no CUDA": before, "with CUDA": after})
    show("host: ns added to a message, CUDA not started", before, "<=", 50)
    by_call = {cell: ns / CALLS_WITH_A_BUFFER for cell, ns in after.items()}
    show("host: ns added to a call, CUDA started", by_call, "<=", 250)


def at_the_two_largest(figures: Figures) -> tuple[Figures, Figures]:
    """The figures for the most messages, and under the same cells those for the next count."""
    counts = sorted({cell.size for cell in figures})
    if len(counts) < 2:
        return {}, {}
    return (
        {c: value for c, value in figures.items() if c.size == counts[-1]},
        {c._replace(size=counts[-1]): v for c, v in figures.items() if c.size == counts[-2]},
    )


def show_pending(results: Results) -> None:
    each = {cell: us / cell.size for cell, us in results.of("pending").items()}
    resident, on_gpu = results.of("pending-resident"), results.of("pending-gpu")
    # Open MPI's own requests grow with the messages too.
    own = {(c.size, c.form): mib for c, mib in results.of("pending-resident", "off").items()}
    stock = {
        cell: own[cell.size, cell.form] for cell in resident if own.get((cell.size, cell.form))
    }
    columns = {"us each": each, "host MiB": resident, "stock MiB": stock, "GPU MiB": on_gpu}
    show_table("pending", columns)
    ratios = divided(*at_the_two_largest(each))
    show("pending: time for each, most messages / fewer", ratios, "<=", SLACK)
    ratios, _ = at_the_two_largest(divided(resident, stock))
    show("pending: host memory / that of host messages", ratios, "<=", SLACK)
    show("pending: GPU MiB, most messages less fewer", less(*at_the_two_largest(on_gpu)), "<=", 0)


def main() -> None:
    results = read_folder(__doc__, Results)
    for section in (show_halos, show_pingpongs, show_host, show_pending):
        section(results)
    for row in results.wrong:
        print(f"WRONG: {row}")


if __name__ == "__main__":
    main()
