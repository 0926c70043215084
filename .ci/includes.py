"""Checks that includes point one way, and that only ompi/ sees MPI's headers."""

import re
import subprocess
import sys
from pathlib import Path

CORE = "opal/mca/common/gpucoll/"
# A layer may include itself, and those in the rows above its own.
ROWS = (
    ("kernels/",),
    (CORE + "base/",),
    (CORE + "observe/",),
    (CORE + "cuda/", CORE + "plan/"),
    (CORE + "memory/",),
    (CORE + "team/", CORE + "pack/"),
    ("opal/mca/gpuproxy/",),
    (CORE + "transfer/",),
    (CORE + "coll/", CORE + "p2p/", CORE + "rma/"),
    ("ompi/",),
    ("contrib/",),
    ("test/",),
)


def layer_of(path: str) -> tuple[int, str] | None:
    layers = ((row, folder) for row, folders in enumerate(ROWS) for folder in folders)
    return next((layer for layer in layers if path.startswith(layer[1])), None)


def faults_in(path: str) -> list[str]:
    own = layer_of(path)
    if own is None:
        return [f"{path} is in no layer"]
    names = re.findall(r'^\s*#\s*include ["<](.+?)[">]', Path(path).read_text(), re.M)
    layers = {name: layer_of("ompi/" if name == "mpi.h" else name) for name in names}
    return [
        f"{path} includes {name}, which is not below it"
        for name, layer in layers.items()
        if layer is not None and layer != own and layer[0] >= own[0]
    ]


def main() -> None:
    command = ["git", "ls-files", "*.c", "*.h", "*.cpp", "*.cu", "*.cuh", ":!config"]
    paths = subprocess.check_output(command, text=True).splitlines()
    faults = [fault for path in paths for fault in faults_in(path)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
