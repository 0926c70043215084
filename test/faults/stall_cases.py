"""Ranks that are slow, stopped, killed or short of memory in a collective."""

import json

from case import ANY, OWN_GPUS, PAIR, PLAIN_STOCK, SIMULATOR, SUITE, TCP, TWO_NODES, Case, row

RING = {"algorithm": "ring", "share_gpu": 0}
THREE = "node-a:2,node-b:1"
REPORT = "has made no progress for"
TIMED_OUT = r"failed:\non rank \d, it made no progress for 1 s"
SURVIVED = 42
ULFM = "--mca coll gpucoll --with-ft ulfm"


def stall(name, suffix, calls="blocking", at="agreement", nodes="", needs=(), **options):
    environment = {"TEST_CALLS": calls, "TEST_AT": at, **options.pop("environment", {})}
    return Case(
        f"{name}_{suffix}",
        f"{SUITE} {name}",
        ranks=2 if nodes == PAIR else 3,
        nodes=nodes,
        environment={**environment, **(TCP if nodes else {})},
        needs=(*needs, *(("ucx",) if nodes else ())),
        **options,
    )


def slow():
    yield stall(
        "a_slow_rank_is_only_reported",
        "on_a_node",
        settings={"watchdog": 1, "timeout": -1},
        shows=("coll_gpucoll_timeout is -1, but must be from 0",),
        once=(
            r"MPI_Allreduce on blocking, number 2, 3145728 bytes\n"
            r"  Rank 0 waits for the agreement.\n"
            r"  Ranks that have not arrived: 2\n.*last operations",
        ),
    )
    yield stall("a_request_left_alone_is_not_stuck", "on_a_node", never=(REPORT,))
    yield stall("a_late_rank_ends_a_stock_call", "between_nodes", nodes=PAIR, shows=(REPORT,))
    yield stall(
        "a_busy_default_stream_is_named",
        "in_a_lease",
        settings={**RING, "watchdog": 1},
        shows=("Rank 0 waits for scratch.*\n  Rank 2 is held up by its legacy default stream",),
        never=("have not arrived",),
    )
    yield stall(
        "a_busy_default_stream_is_named",
        "before_a_short_kernel",
        "short",
        settings={"map_buffers": 0, "watchdog": 1},
        shows=("Rank 2 waits for its kernel.\n  The program's work in the legacy default stream",),
        never=("Rank [01] waits for its kernel.\n  The program's work",),
    )
    for suffix, maps in (("on_mapped_buffers", 1), ("on_bounced_buffers", 0)):
        yield stall(
            "a_busy_default_stream_times_out",
            suffix,
            settings={"map_buffers": maps},
            shows=(TIMED_OUT,),
        )


def stopped():
    name = "a_stopped_rank_times_out"
    yield stall(
        name,
        "in_the_agreement",
        "blocking persistent host",
        shows=("MPI_Start allreduce on persistent, number 2", "not arrived: 2\n"),
        once=(f"on blocking {TIMED_OUT}",),
    )
    yield stall(
        name,
        "in_a_kernel",
        "blocking nonblocking",
        "kernel",
        settings=RING,
        shows=(r"channel 0: \d+ of \d+ steps done, receiving from rank 2", TIMED_OUT),
        threads=True,
    )
    yield stall(
        name,
        "between_nodes",
        "blocking staged",
        nodes=PAIR,
        shows=("Rank 1 has not arrived.", "waits for Open MPI's own collective", TIMED_OUT),
    )
    yield stall(
        name,
        "in_a_transfer",
        "blocking alltoall",
        "transfer",
        THREE,
        shows=(r"proxy, channel \d, from rank 2: of \d+ chunks, posted \d+", TIMED_OUT),
        threads=True,
    )
    yield stall(
        "a_timeout_ends_the_job",
        "in_a_stock_call",
        "short",
        nodes=PAIR,
        shows=("inside Open MPI's own collective", "MPI_Allreduce on short failed and cannot"),
        never=("FAILED",),
        status=1,
    )


def traces_the_survivors(scratch):
    events = json.loads((scratch / "run.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "MPI_Allreduce"}) == 2


def killed():
    """These run alone: under MPS, a death may spoil the contexts of other jobs."""
    went_on = ("rank 0 went on", "rank 1 went on")
    ended = "the process of rank 2 has ended"
    name = "a_killed_rank_fails_its_peers"
    options = {"status": SURVIVED, "needs": ("alone",), "never": ("FAILED",)}
    yield stall(name, "in_the_agreement", shows=went_on, once=(ended,), **options)
    yield stall(name, "in_a_kernel", at="kernel", settings=RING, shows=went_on, **options)
    lost = (*went_on, "the connection to rank 2 on node node-b")
    yield stall(name, "between_nodes", nodes=THREE, shows=lost, **options)
    yield stall(name, "in_a_transfer", at="transfer", nodes=THREE, shows=lost, **options)

    yield Case(
        f"{name}_over_verbs",
        f"{SUITE} {name}",
        environment={"TEST_AT": "transfer"},
        nodes=THREE,
        guest=True,
        shows=lost,
        **options,
    )

    yield Case(
        "a_killed_job_leaves_nothing_behind",
        "{python} {source}/test/faults/after_a_kill.py",
        ranks=0,
        needs=("alone",),
    )

    tolerant = {"flags": ULFM, "needs": ("sessions", "alone"), "never": ("FAILED", "another class")}
    name = "a_shrunk_communicator_works"
    # The fence of Open MPI 5.0's MPI_Finalize may wait for the victim.
    survived = {"environment": {"OMPI_MCA_async_mpi_finalize": 1}, "shows": went_on, **tolerant}
    yield stall(name, "after_a_kernel", at="kernel", settings=RING, **survived)
    yield stall(
        name,
        "with_a_trace",
        settings={"trace": "{scratch}/run.json"},
        verify=traces_the_survivors,
        **survived,
    )
    yield stall(name, "after_a_transfer", at="transfer", nodes=THREE, **survived)
    name = "a_revocation_interrupts"
    yield stall(name, "on_a_node", "blocking nonblocking persistent", **tolerant)
    yield stall(name, "across_nodes", "blocking alltoall staged", nodes=THREE, **tolerant)


def short_of_memory():
    staged = row(ANY, ANY, "ucx", "staged inside the node", operation="allreduce")
    for name, gpus, more in (("one_rail", {}, "collectives_plain"), ("two_rails", OWN_GPUS, "")):
        yield Case(
            f"a_step_inside_a_node_is_staged_{name}",
            f"{SUITE} from_now_on_rank_0_maps_nothing {more}",
            ranks=4,
            nodes=TWO_NODES,
            settings={**PLAIN_STOCK, "tuning_file": "{source}/test/topologies/no-threshold.tuning"},
            environment={**TCP, **gpus},
            needs=(*SIMULATOR, "ucx"),
            shows=(staged, "was staged through the host"),
        )


CASES = [
    *short_of_memory(),
    *slow(),
    *stopped(),
    *killed(),
    *(
        stall(
            f"a_sticky_error{when}_is_the_programs",
            "on_one_rank",
            needs=SIMULATOR,
            once=("on rank 2, the program's own work on the GPU had failed before",),
            shows=(r"(?i)MPI_Allreduce on odd\\x0a\\x1b\[0m failed",),
        )
        for when in ("", "_after_the_agreement")
    ),
]
