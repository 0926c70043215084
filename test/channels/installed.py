"""The device header as a user gets it: by nvcc, by NVRTC, and in PTX. It runs in a build folder."""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def output(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def setting(name):
    return re.search(rf"^{name} = (.*)", Path("Makefile").read_text(), re.M)[1]


NVCC = [setting("NVCC"), "-Werror=all-warnings", f"-arch={setting('CUDA_PTX_ARCH')}"]
CUDA = Path(setting("CUDA_HOME"))


def nvcc(folder, headers):
    """With a GPU, it runs too."""
    mpi = [f"-Xcompiler={word}" for word in output("mpicxx", "--showme:compile").split()]
    libraries = [word for word in output("mpicc", "--showme:link").split() if word[:2] in "-L-l"]
    own = Path("ompi/.libs").resolve()
    libraries += [f"-L{own}", f"-Xlinker=-rpath={own}", "-lmpi_ext_gpucoll"]
    sources = ["-DOMPI_SKIP_MPICXX", headers, HERE / "user.cu"]
    output(*NVCC, *mpi, *sources, *libraries, "-o", folder / "user")
    if "run" in sys.argv:
        output("mpirun", "-n", 3, "--mca", "osc", "gpucoll", folder / "user")


def nvrtc(_folder, headers):
    found = sorted(CUDA.glob("lib*/**/libnvrtc.so.*"))
    if not found:
        print("SKIPPED: needs NVRTC")
        return
    library = ctypes.CDLL(str(found[0]))
    program = ctypes.c_void_p()
    source = (HERE / "user.cu").read_bytes()
    assert library.nvrtcCreateProgram(ctypes.byref(program), source, b"user.cu", 0, None, None) == 0
    options = [headers, NVCC[-1], f"-I{CUDA}/include", f"-I{CUDA}/include/cccl"]
    words = (ctypes.c_char_p * len(options))(*(word.encode() for word in options))
    failure = library.nvrtcCompileProgram(program, len(options), words)
    size = ctypes.c_size_t()
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    assert failure == 0 and not log.value, log.value.decode()


def scopes(folder, headers):
    """One GPU hides a wrong scope or a missing fence."""
    verbs = {
        "put": "put<Block>(memory, n, own, n)",
        "get": "get<Warp>(memory, n, own, n)",
        "signal": "signal<Block>(memory)",
        "wait": "wait<Block>(memory, n)",
        "put_packets": "put_packets(memory, n, own, n, 1)",
        "wait_packets": "wait_packets(memory, n, own, n, 1)",
        "post": "put_signal(port, n, own, n)",
        "flush": "flush(port)",
    }
    (folder / "verbs.cu").write_text(
        "#include <mpi-ext-gpucoll.cuh>\nusing namespace mpix;\n"
        + "".join(
            f'extern "C" __global__ void of_{name}(MPIX_Memory_channel memory, '
            f"MPIX_Port_channel port, char *own, uint64_t n) {{ mpix::{call}; }}\n"
            for name, call in verbs.items()
        )
    )
    output(*NVCC, headers, "-ptx", folder / "verbs.cu", "-o", folder / "verbs.ptx")
    ptx = (folder / "verbs.ptx").read_text()
    letters = {
        r"(ld|st)\.(v2\.)?u\d+": "o",  # the caller's own side
        r"ld\.relaxed\.sys\.global\..*": "l",
        r"ld\.acquire\.sys\.global\..*": "A",
        r"st\.relaxed\.sys\.global\..*": "s",
        r"(red|atom)\.relaxed\.sys\.global\.add\.u64": "+",
        r"fence\.acq_rel\.sys": "F",
        r"bar\..*": "|",
    }
    # A refusal's stores may stand at either end, and a withheld signal on either side of a count.
    orders = {
        "put": r"s*\|[os]+\|s*",
        "get": r"s*\|[lo]+\|s*",
        "signal": r"s?l\|F(l+s)?\+\+s?(l+s)?s?",
        "wait": r"\|lsA{3}[Asl]*\|",
        "put_packets": r"[os]+",
        "wait_packets": r"[los]+",
        "post": r"s*l\+A[AFlos+]*o[os]*Fs+",
        "flush": r"\+A[AFls+]*ssFsA[AFls+]*",
    }
    for name, order in orders.items():
        body = ptx.split(f".entry of_{name}(")[1].split(".entry ")[0]
        kinds = r"^\s*(?:@\S+\s+)?((?:ld|st|atom|red|fence|membar|bar)\.(?!param)[\w.:]+)"
        found = "".join(
            next((letter for form, letter in letters.items() if re.fullmatch(form, access)), access)
            for access in re.findall(kinds, body, re.M)
        )
        assert re.fullmatch(order, found), (name, found)


with tempfile.TemporaryDirectory() as scratch:
    output("make", "install-includeHEADERS", f"includedir={scratch}/include")
    {"nvcc": nvcc, "nvrtc": nvrtc, "scopes": scopes}[sys.argv[1]](
        Path(scratch), f"-I{scratch}/include"
    )
