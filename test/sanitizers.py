"""Runs cases under a sanitizer, and picks gpucoll's own faults out of its reports."""

import re
import subprocess
from pathlib import Path

RACE = "ThreadSanitizer"
FAULT = rf"{RACE}|ERROR: AddressSanitizer|: runtime error: "
LOG = "sanitizer"
FRAME = re.compile(r"^ +#\d+ 0x\w+ +\((\S+)\+(0x\w+)\).*", re.M)
OURS = re.compile(
    r"/(lib(mpi_ext_)?gpucoll[^/]*|mca_\w+_gpucoll\.so|mca_gpuproxy_\w+\.so|test/fuzz/\w+)$"
)
ALLOCATORS = re.compile(r"lib(asan|c)\.so")


def of(program):
    """The sanitizer that it was built with, if any."""
    contents = program.read_bytes()
    return next((name for name in ("tsan", "asan") if f"__{name}_init".encode() in contents), None)


def environment(sanitizer, scratch):
    """Without a folder for logs, reports go to stderr and leaks are not looked for."""
    # UCX's hooks crash a sanitized thread as it ends.
    quiet_ucx = {"UCX_MEM_EVENTS": "n"}
    if sanitizer == "tsan":
        suppressions = Path(__file__).with_name("tsan.supp")
        options = f"halt_on_error=1 history_size=7 suppressions={suppressions}"
        return quiet_ucx | {"TSAN_OPTIONS": options}
    if sanitizer == "asan":
        # Open MPI leaks too, so the logs decide and not the status. Naming its frames takes long.
        common = f"log_path={scratch}/{LOG} symbolize=0" if scratch else "detect_leaks=0"
        return quiet_ucx | {
            "ASAN_OPTIONS": f"{common} verify_asan_link_order=0 allocator_may_return_null=1",
            "LSAN_OPTIONS": "exitcode=0",
            "UBSAN_OPTIONS": f"{common} print_stacktrace=1",
        }
    return {}


def is_our_leak(report):
    """Whoever called the allocator has leaked. Frame 0 is the allocator, in any file."""
    callers = [file for file, _ in FRAME.findall(report)[1:] if not ALLOCATORS.search(file)]
    return report.startswith("Direct leak") and bool(callers and OURS.search(callers[0]))


def name_frame(frame):
    if not Path(frame[1]).is_file():
        return frame[0]
    place = subprocess.check_output(["addr2line", "-Cfpse", frame[1], frame[2]], text=True)
    return f"    {place.strip()} in {Path(frame[1]).name}"


def first_report_in(scratch):
    """In a list: one of AddressSanitizer's or UBSan's, or a leak of gpucoll's own."""
    faults, leaks = [], []
    for log in scratch.glob(f"{LOG}.*"):
        before, _, after = log.read_text(errors="replace").partition("ERROR: LeakSanitizer")
        faults += [before.partition("Shadow bytes")[0]] if re.search(FAULT, before) else []
        leaks += filter(is_our_leak, after.split("\n\n"))
    return [FRAME.sub(name_frame, report) for report in (faults + leaks)[:1]]
