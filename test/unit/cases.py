"""What needs no MPI job: the plans, the PTX, the tools and the runner."""

from case import SIMULATOR, Case


def planning():
    for name in (
        "every_size",
        "every_pattern",
        "aggregated_trees",
        "levels_and_copies",
        "large_sizes",
        "mixed_members",
        "fused_kernels",
        "choices_on_one_gpu",
        "choices_with_gaps",
        "notices_faults",
    ):
        yield Case(f"schedules_{name}", f"test/unit/schedules {name}", ranks=0)
    yield Case(
        "ptx_scopes", "{python} {source}/test/unit/ptx_scopes.py kernels/kernels.ptx", ranks=0
    )


def tools():
    script = "{python} {source}/test/unit/tools.py"
    for name in (
        "nvswitch",
        "two_sockets",
        "mesh",
        "cluster",
        "parameters",
        "files_as_typed",
        "bad_files",
        "targets",
    ):
        yield Case(f"tools_{name}", f"{script} {name}", ranks=0)
    for name in ("carriers", "discovery", "tune"):
        yield Case(f"tools_{name}", f"{script} {name}", ranks=0, needs=SIMULATOR)


RUNNER = Case("the_runner_keeps_its_rules", "{python} -B {source}/test/unit/runner.py", ranks=0)
CASES = [*planning(), *tools(), RUNNER]
