"""Each call that gpucoll makes fails in turn. TEST_EXHAUSTIVE=1 tries every way to reach it."""

from case import ANY, NO_MPS, OWN_GPUS, PAIR, PLAIN_STOCK, SIMULATOR, TCP, Case, row

SUITE = "test/faults/suite"
TRIED = r"[1-9]\d+ points were tried"
# Open MPI 4.1's mpirun garbles some of so many help messages.
FLAGS = "--mca coll gpucoll --mca osc gpucoll --mca orte_execute_quiet 1"
BETWEEN_NODES = {"nodes": PAIR, "environment": TCP, "needs": (*SIMULATOR, "ucx")}


def sweep(name, paths, settings=(), environment=(), **options):
    """`paths` has for each scenario a row that its run without a fault reports."""
    return Case(
        f"faults_{name}",
        f"{SUITE} {' '.join(paths)} sum_up",
        flags=FLAGS,
        settings={**PLAIN_STOCK, **dict(settings)},
        environment={"OMPI_MCA_osc_gpucoll_report": 1, **dict(environment)},
        shows=(
            TRIED,
            *(rf"{title} unharmed\n(?:(?!point ).*\n)*?.*{path}" for title, path in paths.items()),
        ),
        **{"ranks": 2, "needs": SIMULATOR, **options},
    )


def across(name, paths, **options):
    return sweep(f"{name}_across_nodes", paths, **{**BETWEEN_NODES, **options})


def put(algorithm, transport):
    return row(algorithm, ANY, transport, operation="MPI_Put")


def enqueued(transport):
    return row(ANY, ANY, transport, operation="allreduce_enqueue")


def abort_message(name, **options):
    return Case(
        f"faults_in_an_abort_message_{name}",
        f"{SUITE} an_abort_message_{name}",
        ranks=2,
        threads=True,
        shows=(r"an earlier enqueued call failed: on rank 0, cuLaunchKernel",),
        **{"needs": SIMULATOR, **options},
    )


ON_WINDOWS = {"enqueued_window": "MPIX_Put_notify_enqueue", "channels": ""}
CASES = [
    sweep(
        "in_moves",
        {
            "mapped": row("direct", note="\n"),
            "mapped_vmm": row("direct", note="\n"),
            "mapped_range": row("direct", note="\n"),
            "bounced": row("direct", "ll", note="bounced"),
            "staged": row("host", note="user-defined op"),
            "repacked": row("relay", operation="alltoallv"),
        },
        ranks=3,
    ),
    sweep(
        "without_mps",
        {
            "bounced": row("direct", "simple", note="bounced"),
            "repacked": row("direct", operation="alltoallv"),
        },
        {"algorithm": "direct"},
        NO_MPS,
    ),
    sweep("staged_without_mps", {"bounced": row("host", note="short")}, environment=NO_MPS),
    sweep(
        "in_steps",
        {"mapped": row("ring", "simple")},
        {"algorithm": "ring", "protocol": "simple"},
        OWN_GPUS,
    ),
    sweep("in_multicast", {"mapped": row("nvls")}, {"algorithm": "nvls"}, OWN_GPUS),
    across(
        "in_rails",
        {"sum_across": row("ring", transport="ucx")},
        nodes="node-a:2,node-b:1",
        ranks=3,
        settings={"algorithm": "ring"},
    ),
    across(
        "in_pairs",
        {
            "pairwise_across": row("pairwise", transport="ucx", operation="alltoallv"),
            "staged_across": row("host", note="user-defined op"),
        },
        settings={"algorithm": "ring"},
    ),
    across("without_an_agreement", {"short_across": row("host", note="short")}),
    sweep(
        "in_windows",
        {
            "given_window": put("copy", "ipc"),
            "private_window": put("proxy", ANY),
            "allocated_window": put("copy", "ipc"),
            "dynamic_window": put("copy", "ipc"),
        },
    ),
    across("in_windows", {"given_window": put("proxy", "ucx")}),
    sweep(
        "in_messages",
        {
            "mapped_message": row("direct", operation="isend"),
            "bounced_message": row("bounce", transport="ipc", operation="isend"),
            "short_message": row("bounce", transport="host", operation="isend"),
            "uploaded_message": row("host", operation="irecv"),
        },
    ),
    across(
        "in_messages",
        {
            "bounced_message": row("proxy", transport="ucx", operation="isend"),
            # Which reason it gives depends on how soon the simulator passes an event.
            "short_message": row("host", note="(short|behind the default)", operation="isend"),
        },
        environment={**TCP, "TEST_WARM": 1},
    ),
    sweep("in_streams", {"enqueued_collectives": enqueued("ipc"), **ON_WINDOWS}),
    across("in_streams", {"enqueued_collectives": enqueued("ucx"), **ON_WINDOWS}),
    abort_message("that_the_kernel_refuses"),
    abort_message("that_cannot_connect", **BETWEEN_NODES),
    abort_message("whose_connection_breaks", **BETWEEN_NODES),
    Case(
        "faults_in_open_mpis_messages",
        f"{SUITE} a_failed_message_breaks_the_communicator_for_all",
        ranks=4,
        flags=FLAGS,
        **{**BETWEEN_NODES, "nodes": "node-a:1,node-b:1,node-c:1,node-d:1"},
    ),
    Case(
        "faults_are_explained_without_the_help_file",
        f"{SUITE} errors_without_the_help_file",
        ranks=2,
        needs=SIMULATOR,
        shows=(
            r"gpucoll: MPI_Bcast on MPI_COMM_WORLD failed:\n.*bytes.*\n\nAll ranks must",
            r"gpucoll: MPIX_Bcast_enqueue on MPI_COMM_WORLD failed:\n.*did not make it",
        ),
    ),
    Case(
        "faults_are_explained_when_they_cannot_be_merged",
        f"{SUITE} merged_errors_when_descriptors_run_out",
        ranks=2,
        shows=(r"(?s)(gpucoll: MPI_Bcast on MPI_COMM_WORLD failed:.*Check the count.*){2}",),
        **BETWEEN_NODES,
    ),
    Case(
        "faults_end_a_job_that_cannot_be_told",
        f"{SUITE} a_staged_call_without_its_input",
        ranks=2,
        needs=SIMULATOR,
        status=1,
        shows=(r"cuMemcpyAsync failed with CUDA_ERROR_LAUNCH_FAILED\.\nThis rank cannot tell",),
        never=("FAILED on",),
    ),
]
