#!/usr/bin/env python3
"""Measures an allreduce between two stand-in nodes over TCP, and prints each target by its figure.

Run it in a build folder, with env.sh read in, under MPS. NCCL takes part if libnccl.so.2 is on
LD_LIBRARY_PATH. A missed target is printed; only a failed run or a wrong result is a failure.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
MEBIBYTE = 1 << 20

TCP = {
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_gpuproxy": "ipc,ucx",
    "UCX_TLS": "tcp",
    "UCX_NET_DEVICES": "lo",
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_MAX_CTAS": "32",
}
CUDA_AWARE = {"OMPI_MCA_opal_cuda_support": "1", "OMPI_MCA_coll_ucc_enable": "0"}
# UCX would see through the stand-ins, so it gets no transport that works only within a node.
UCX = CUDA_AWARE | {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "UCX_TLS": "tcp,self,cuda_copy",
    "UCX_TCP_TX_SEG_SIZE": "257k",
    "UCX_TCP_RX_SEG_SIZE": "257k",
}
UCC = UCX | {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}
NETWORK_BENCH = "contrib/bench/network/bench"
FIGURE = re.compile(r"^(\w+) +(\S+) +(\d+) B +(\S+) \S+$", re.M)


@dataclass
class Sweep:
    name: str
    columns: dict[str, str]  # by the benchmark's contender; a column keeps its best time
    environment: dict[str, str] = field(default_factory=dict)
    in_peer_mpi: bool = False


SWEEPS = [
    Sweep("gpucoll", {"gpucoll": "gpucoll", "staged": "staged", "nccl": "NCCL"}),
    Sweep("one-thread", {"gpucoll": "one thread"}, {"OMPI_MCA_gpuproxy_ucx_threads": "0"}),
    Sweep(
        "nccl-threads",
        {"nccl": "NCCL,threads"},
        {"NCCL_SOCKET_NTHREADS": "2", "NCCL_NSOCKS_PERTHREAD": "1"},
    ),
    Sweep("ob1", {"stock": "Open MPI"}, CUDA_AWARE | {"OMPI_MCA_pml": "ob1"}, in_peer_mpi=True),
    Sweep("ucx", {"stock": "Open MPI"}, UCX, in_peer_mpi=True),
    Sweep("ucc", {"stock": "UCC"}, UCC, in_peer_mpi=True),
    Sweep("ucc-hier", {"stock": "UCC"}, UCC | {"UCC_CLS": "basic,hier"}, in_peer_mpi=True),
]
PEERS = ("Open MPI", "UCC", "NCCL", "NCCL,threads")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a new folder for the logs")
    parser.add_argument(
        "--peer-mpi",
        type=Path,
        default=os.environ.get("PEER_MPI"),
        help="the prefix of a CUDA-aware Open MPI with UCX and UCC (default: $PEER_MPI)",
    )
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2], help="on each node")
    parser.add_argument("--max-bytes", default="256M")
    parser.add_argument("--timeout", type=int, default=90, help="seconds for each job")
    jobs = ["network", "early", *(sweep.name for sweep in SWEEPS)]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    return parser.parse_args()


class Layout:
    """The jobs and figures for one number of ranks on a node."""

    def __init__(self, arguments: argparse.Namespace, ranks: int) -> None:
        self.arguments = arguments
        self.ranks = ranks
        self.failed = False
        self.microseconds: dict[str, dict[int, float]] = {}
        self.network: dict[tuple[str, str, int], float] = {}

    def file(self, name: str, suffix: str) -> Path:
        return Path(self.arguments.results, f"{name}-{self.ranks}.{suffix}")

    def launcher(self, in_peer_mpi: bool) -> list[str]:
        mpirun = f"{self.arguments.peer_mpi}/bin/mpirun" if in_peer_mpi else "mpirun"
        version = subprocess.check_output([mpirun, "--version"], text=True)
        agent = (
            "--mca plm rsh --mca plm_rsh_agent" if ") 4." in version else "--prtemca plm_ssh_agent"
        )
        return [
            *("timeout", "-k", "5", str(self.arguments.timeout), mpirun, "--bind-to", "none"),
            *(*agent.split(), str(SOURCE / "test/fake-node")),
            *("--host", f"node-a:{self.ranks},node-b:{self.ranks}", "-n", str(2 * self.ranks)),
            *("--map-by", f"ppr:{self.ranks}:node"),
            *(() if in_peer_mpi else ("--mca", "coll", "gpucoll")),
        ]

    def run(self, job: Sweep, program: list[str]) -> str:
        log = self.file(job.name, "txt")
        preload = Path("test/preload/.libs/fake_hostname.so").resolve()
        start = time.monotonic()
        # CUDA can pin Open MPI's shared segments only in a memory file system.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("w") as output:
            environment = TCP | dict(os.environ) | job.environment
            environment |= {"TMPDIR": scratch, "FAKE_HOSTNAME_LIBRARY": str(preload)}
            if job.in_peer_mpi:
                environment.pop("OMPI_MCA_opal_mca_base_component_path", None)
            else:
                environment["OMPI_MCA_coll_gpucoll_report"] = "1"
            status = subprocess.call(
                self.launcher(job.in_peer_mpi) + program,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        text = log.read_text(errors="replace")
        print(f"{log.stem}: {time.monotonic() - start:.1f} s", flush=True)
        if status != 0:
            self.failed = True
            print(f"FAILED with {status}; {log} ends:\n{text[-600:]}")
        for remark in re.findall(r"^.* is (?:left out|staged): .*$", text, re.M):
            print(f"  {remark}")
        return text

    def measure_network(self) -> None:
        text = self.run(Sweep("network", {}), [NETWORK_BENCH, "floor", "puts", "idle"])
        for what, how, size, value in FIGURE.findall(text):
            self.network[what, how, int(size)] = float(value)

    def measure_early_completion(self) -> None:
        """`auto` is on wherever it can be, and the benchmark says where it cannot."""
        for choice in ("off", "auto"):
            settings = {
                "OMPI_MCA_coll_gpucoll_protocol": "ll",
                "OMPI_MCA_gpuproxy_early_completion": choice,
            }
            text = self.run(Sweep(f"early-{choice}", {}, settings), [NETWORK_BENCH, "early"])
            for _, how, size, value in FIGURE.findall(text):
                self.network[choice, how, int(size)] = float(value)

    def measure(self, sweep: Sweep) -> None:
        table = self.file(sweep.name, "csv")
        program = ["contrib/bench/peer" if sweep.in_peer_mpi else "contrib/bench/bench"]
        program += ["--loops", "tight", "--contenders", ",".join(sweep.columns)]
        self.run(sweep, [*program, "--max-bytes", self.arguments.max_bytes, "--csv", str(table)])
        for row in csv.DictReader(table.read_text().splitlines() if table.exists() else []):
            if row["result"] == "right":
                column = self.microseconds.setdefault(sweep.columns[row["contender"]], {})
                size, value = int(row["bytes"]), float(row["value"])
                column[size] = min(value, column.get(size, value))

    def figures(self, what: str, how: str) -> dict[int, float]:
        return {key[2]: value for key, value in self.network.items() if key[:2] == (what, how)}

    def print_floor_target(self, ours: dict[int, float]) -> None:
        """Between two nodes, an allreduce must move its whole length each way."""
        plain = [(value, key) for key, value in self.network.items() if key[0] == "floor"]
        if not plain:
            return
        floor, (_, how, piece) = max(plain)
        puts = max(self.figures("put", "two-way").values(), default=0)
        print(f"floor: {floor:.2f} GB/s each way ({how}, pieces of {piece} B); puts: {puts:.2f}")
        if ours:
            size = max(ours)
            rate = 1e-3 * size / ours[size]
            share = 100 * rate / max(floor, puts)
            print_target(f"{size} B at {rate:.2f} GB/s, % of the better", share, ">=", 85)

    def print_targets(self) -> None:
        ours = self.microseconds.get("gpucoll", {})
        self.print_floor_target(ours)
        for peer in PEERS:
            theirs = self.microseconds.get(peer, {})
            ratios = [(theirs[n] / ours[n], n) for n in ours if n >= MEBIBYTE and n in theirs]
            if ratios:
                ratio, size = min(ratios)
                print_target(f"{peer} / gpucoll from 1 MiB, least at {size} B", ratio, ">=", 1)
            else:
                print(f"{peer} against gpucoll from 1 MiB: not measured")
        if 8 in ours and (staged := self.microseconds.get("staged", {}).get(8)):
            print_target("8 B, microseconds, against staged", ours[8], "<=", staged)
        for value in self.figures("idle", "callbacks").values():
            print_target("idle opal_progress callbacks, ns", value, "<=", 20)
        for value in self.figures("idle", "threads").values():
            print_target("idle threads, % of a core", value, "<=", 0.1)

    def print_savings(self, title: str, *choices: str) -> None:
        units = {"completions": "count", "time": "us"}
        columns = {
            f"{c},{unit}": self.figures(c, how) for how, unit in units.items() for c in choices
        }
        print_table(f"{title}: completions and time", columns)

    def print_all(self) -> None:
        print(f"\nTwo nodes of {self.ranks}")
        print_table("allreduce, microseconds", self.microseconds)
        patterns = {how: self.figures(what, how) for what, how, _ in self.network if what == "put"}
        print_table("put: latency in microseconds, the rest in GB/s each way", patterns)
        for value in self.figures("plain", "latency").values():
            print(f"latency of a plain message: {value:.2f}")
        self.print_savings("put of a word, by what shows its arrival", "notice", "flag")
        self.print_savings("allreduce in ll, by gpuproxy_early_completion", "off", "auto")
        self.print_targets()


def print_table(title: str, columns: dict[str, dict[int, float]]) -> None:
    if any(columns.values()):
        print(f"{title}\n{'bytes':>10}", *(f"{name:>12}" for name in columns))
    for size in sorted({size for column in columns.values() for size in column}):
        cells = (f"{column[size]:.2f}" if size in column else "-" for column in columns.values())
        print(f"{size:>10}", *(f"{cell:>12}" for cell in cells))


def print_target(what: str, figure: float, relation: str, target: float) -> None:
    met = figure >= target if relation == ">=" else figure <= target
    print(f"{what:<56} {figure:9.3f}  target {relation} {target:<6g} {'met' if met else 'MISSED'}")


def main() -> int:
    arguments = parse_arguments()
    if not Path(NETWORK_BENCH).exists():
        sys.exit("nodes.py: run it in a folder where gpucoll was built with UCX")
    try:
        arguments.results.mkdir()
    except OSError as error:
        sys.exit(f"nodes.py: the results need a new folder: {error}")
    sweeps = [sweep for sweep in SWEEPS if sweep.name in arguments.jobs]
    make_peer = ["make", "-s", "contrib/bench/peer", f"PEER_MPI={arguments.peer_mpi}"]
    if arguments.peer_mpi is None:
        sweeps = [sweep for sweep in sweeps if not sweep.in_peer_mpi]
    elif subprocess.call(make_peer):
        sys.exit(f"nodes.py: the benchmark does not build with {arguments.peer_mpi}/bin/mpicc")
    layouts = [Layout(arguments, ranks) for ranks in arguments.ranks]
    for layout in layouts:
        if "network" in arguments.jobs:
            layout.measure_network()
        if "early" in arguments.jobs:
            layout.measure_early_completion()
        for sweep in sweeps:
            layout.measure(sweep)
        layout.print_all()
    return int(any(layout.failed for layout in layouts))


if __name__ == "__main__":
    sys.exit(main())
