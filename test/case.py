"""What a test case is, and the phrases that cases share."""

from collections.abc import Callable
from dataclasses import dataclass, field

SUITE = "test/mpi/suite"
ENGINE = "test/engine/suite"
DRIVERLESS = "test/mpi/without_driver"
# For tests that open and close the engine themselves, so no component may hold it open.
BELOW_MPI = "--mca coll ^gpucoll --mca osc sm"


@dataclass
class Case:
    name: str
    command: str  # relative to the build folder; " : " separates the parts of one job
    ranks: int = 3  # of each part; 0 runs it without mpirun
    settings: dict = field(default_factory=dict)  # coll_gpucoll_*
    environment: dict = field(default_factory=dict)
    flags: str = "--mca coll gpucoll"
    shows: tuple = ()  # regular expressions
    once: tuple = ()
    never: tuple = ()
    # Of: simulator, gpu, switch, root, sessions, fortran, ucx, verbs, mpi4py, cupy, torch, and
    # alone (no other case)
    needs: tuple = ()
    nodes: str = ""  # stand-in nodes, as for --host
    guest: bool = False  # it runs in test/guest, where nodes are joined by verbs on soft-RoCE
    threads: bool = False  # its host threads matter, so it runs under ThreadSanitizer too
    resident: bool = False  # its kernels keep their SMs until those of other ranks have run
    status: int = 0
    # Each case has a folder of its own, which is TMPDIR and {scratch}.
    files: dict = field(default_factory=dict)  # texts to put there first, by name
    verify: Callable | None = None  # gets that folder afterwards, and raises if it is wrong


def row(
    algorithm,
    protocol=r"\S+",
    transport=r"\S+",
    note="",
    operation="allreduce",
    calls=r"\d+",
    seconds=r"\S+",
):
    return rf" {operation} +{calls} +\d+ +{algorithm} +{protocol} +{transport} +{seconds} +{note}"


def suite(names, suffix="", **options):
    return Case(names.split()[0] + suffix, f"{SUITE} {names}", **options)


TWO_NODES = "node-a:2,node-b:2"
# coll/tuned and coll/han cut blocks by the element, and fail where ranks' types differ.
PLAIN_STOCK = {"behind": "basic,libnbc,self,inter"}
TCP = {"OMPI_MCA_gpuproxy": "ipc,ucx", "UCX_TLS": "tcp"}
QUIET = (r"UCX +(WARN|ERROR)",)
PAIR = "node-a:1,node-b:1"
STRICT = {"strict": 1}
NO_MPS = {"GPUCOLL_SIM_NO_MPS": 1}
OWN_GPUS = {"GPUCOLL_SIM_DEVICES": 8}
SLOW_LINKS = {"tuning_file": "{source}/test/topologies/slow-links.tuning"}
QUICK_MAPPINGS = {"tuning_file": "{source}/test/topologies/quick-mappings.tuning"}
SIMULATOR = ("simulator",)
# For cases in the guest. With the mock, its NICs take the simulated GPU's memory.
GPUDIRECT = {"LD_PRELOAD": "{build}/test/preload/.libs/mock_verbs.so"}
SILENT = (r"(?i)gpucoll", r"(?i)cuda")
PATHS = [("direct", "ll"), ("direct", "simple")]
PATHS += [(a, p) for p in ("ll", "simple", "ll128") for a in ("ring", "tree")]
ANY = r"\S+"
FUSED_OR_COPIED = "(?:relay|direct)"  # a bounce with gaps, on a GPU with or without MPS


# The two calls that a graph's ranks may skip are always staged.
STAGED = (row("host", operation=ANY, note="(?! |a graph)"),)
