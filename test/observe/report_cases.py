"""The report: its times, and whose calls it counts."""

from case import ANY, SIMULATOR, TWO_NODES, Case, row

SUITE = "test/observe/suite"
FLAGS = "--mca coll gpucoll --mca osc gpucoll"
# In seconds. No case lasts for a hundred.
BOTH_WAITS = r"(?:0\.[2-9]\d{5}|[1-9]\d?\.\d{6})"
SOME_TIME = r"(?!0\.0{6})\d\d?\.\d{6}"
# The engine takes every call that is observed.
THROUGH_THE_ENGINE = {"trace": "{scratch}/run.json"}

SUMS = "the_program_sums_on_the_host"
COMMUNICATORS = f"{SUITE} {SUMS} communicators_are_made"
EVERYTHING = f"{COMMUNICATORS} windows_and_a_stream_communicator_are_made a_file_is_written"
ROMIO = {"OMPI_MCA_io": "^ompio"}
TOOL = {"LD_PRELOAD": "{build}/test/observe/.libs/pmpi_tool.so"}


def times():
    waits = f"{SUITE} the_first_rank_is_kept_waiting"
    waited = tuple(
        row(algorithm, operation=operation, calls=2, seconds=BOTH_WAITS)
        for algorithm, operation in (
            ("direct", "allreduce"),
            ("stock", "allreduce"),
            ("direct", "ibcast"),
            ("direct", "bcast_init"),
        )
    )
    unseen = row("stock", operation="iallreduce", seconds="-", note="host memory")
    yield Case("report_times_waits", waits, ranks=2, shows=(*waited, unseen))
    yield Case(
        "report_times_observed_waits",
        waits,
        ranks=2,
        settings=THROUGH_THE_ENGINE,
        shows=(*waited, row("stock", operation="iallreduce", seconds=SOME_TIME)),
    )
    yield Case(
        "report_times_enqueueing",
        f"{SUITE} a_sum_is_enqueued",
        ranks=2,
        resident=True,
        shows=(row(ANY, operation="allreduce_enqueue", seconds=SOME_TIME),),
    )
    yield Case(
        "report_times_puts",
        f"{SUITE} puts_go_to_both_kinds_of_window",
        ranks=2,
        flags=FLAGS,
        settings={"report": 0},
        environment={"OMPI_MCA_osc_gpucoll_report": 1},
        shows=(
            row("copy", operation="MPI_Put", seconds=SOME_TIME),
            row("host", transport="stock", operation="MPI_Put", seconds="-"),
        ),
    )


def only_the_sums(name, command=EVERYTHING, environment=(), **options):
    return Case(
        f"report_leaves_out_{name}",
        command,
        environment={"TEST_FILE": "{scratch}/file", **dict(environment)},
        once=(row("stock", calls=6), row("stock", operation="iallreduce", calls=1)),
        never=(row(ANY, operation=r"(?!allreduce +6 |iallreduce +1 )[a-z_]+"),),
        **{"ranks": 4, "flags": FLAGS, **options},
    )


def callers():
    yield only_the_sums("internal_calls")
    yield only_the_sums("observed_internal_calls", settings=THROUGH_THE_ENGINE)
    yield only_the_sums("romio", environment=ROMIO)
    yield only_the_sums(
        "romio_under_a_pmpi_tool", environment=ROMIO | TOOL, shows=("the tool saw MPI_Allreduce",)
    )
    # It has only host buffers. Ubuntu's Open MPI 4.1.6 has hung in han here, without gpucoll too.
    yield only_the_sums(
        "han",
        COMMUNICATORS,
        nodes=TWO_NODES,
        environment={"OMPI_MCA_coll_han_priority": 50},
        needs=SIMULATOR,
    )
    yield only_the_sums(
        "internal_calls_behind_monitoring",
        COMMUNICATORS,
        environment={"OMPI_MCA_pml_monitoring_enable": 1},
    )
    yield only_the_sums("internal_calls_in_fortran", "test/observe/host_sums", needs=("fortran",))


CASES = [*times(), *callers()]
