"""The benchmark of sends and receives, and the script that reads its rows."""

import csv
import subprocess
import sys
from pathlib import Path

from case import Case

TARGETS = Path(__file__).parents[2] / "contrib/bench/message_targets.py"


def every_part_is_recorded_and_judged(folder):
    with (folder / "gpucoll-all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["result"] for row in rows} == {"right"}
    assert all(float(row["median"]) <= float(row["p99"]) for row in rows)
    assert {"halo", "pingpong", "host-after-cuda", "pending"} <= {row["part"] for row in rows}
    report = subprocess.check_output([sys.executable, "-B", TARGETS, folder], text=True)
    # The other targets compare two jobs.
    judged = [line for line in report.splitlines() if line.endswith(" met") or "MISSED" in line]
    assert len(judged) == 10, report


CASES = [
    Case(
        "bench_messages",
        "contrib/bench/messages/bench --contenders mpi,staged,alltoallv,floor --memory malloc "
        "--blocks 3 --sizes 8 --counts 4,16 --warm-up 2 --milliseconds 1 "
        "--csv {scratch}/gpucoll-all.csv",
        verify=every_part_is_recorded_and_judged,
    )
]
