"""Standard calls on buffers that no peer maps: in fused kernels, and where those cannot run."""

import json
from collections import Counter

from case import ANY, NO_MPS, OWN_GPUS, PLAIN_STOCK, SIMULATOR, STAGED, STRICT, row, suite

UNMAPPED = {"map_buffers": 0}
FUSED = {**UNMAPPED, "tuning_file": "{source}/test/topologies/slow-launches.tuning"}
EVEN = "bcast gather scatter allgather alltoall reduce allreduce reduce_scatter_block"
LISTED = "gatherv scatterv allgatherv alltoallv reduce_scatter scan exscan neighbor_alltoallv"


def rows(algorithm, protocol, names):
    return tuple(row(algorithm, protocol, operation=rf"i?{name}(_init)?") for name in names.split())


def fused():
    for ranks, gpus in ((2, 1), (3, 3), (5, 2)):
        for protocol, shows in (
            ("ll", rows("direct", "ll", EVEN)),
            ("simple", rows("relay", "simple", f"{EVEN} {LISTED}")),
        ):
            yield suite(
                "collectives_plain",
                f"_fused_{protocol}_{ranks}_ranks",
                ranks=ranks,
                settings={**FUSED, "algorithm": "direct", "protocol": protocol},
                environment={
                    "GPUCOLL_SIM_DEVICES": gpus,
                    "TEST_SEED": 30 + ranks,
                    "GPUCOLL_SIM_SEED": ranks,
                },
                shows=shows if ranks == 2 else (),
                never=(*STAGED, "the forced choice"),
            )
        yield suite(
            "collectives_with_gaps uneven_results_land_on_the_input",
            f"_fused_{ranks}_ranks",
            ranks=ranks,
            settings={**FUSED, **PLAIN_STOCK, "algorithm": "direct", "protocol": "simple"},
            environment={
                "GPUCOLL_SIM_DEVICES": gpus,
                "TEST_SEED": 50 + ranks,
                "GPUCOLL_SIM_SEED": ranks,
            },
            shows=rows("relay", "simple", "bcast alltoallw neighbor_alltoallw reduce_scatter"),
            never=(row("direct", note="bounced", operation=ANY),) if ranks == 2 else (),
        )
    yield suite(
        "a_fused_kernel_takes_eleven_layouts",
        settings={**FUSED, **STRICT},
        shows=(
            row("relay", operation="neighbor_alltoallw"),
            row("direct", "simple", operation="ineighbor_alltoallw"),
        ),
    )
    for protocol, algorithm in (("ll", "direct"), ("simple", "relay")):
        forced = {**FUSED, **STRICT, "algorithm": "direct", "protocol": protocol}
        shows = (row(algorithm, protocol),)
        yield suite("every_op_and_type", f"_fused_{protocol}", settings=forced, shows=shows)
        yield suite("half_ops same_bits", f"_fused_{protocol}", settings=forced, shows=shows)
    yield suite(
        "long_message",
        "_fused",
        settings={**FUSED, **STRICT, "algorithm": "direct"},
        environment=OWN_GPUS,
        shows=(row("relay", note="bounced: mapping is off"),),
    )
    yield suite(
        "held_up_calls_leave_scratch_to_others", shows=(row("direct", "ll", operation=ANY),)
    )
    yield suite("early_launches_follow_the_default_stream", settings=STRICT)
    yield suite(
        "a_send_type_may_have_no_extent",
        settings={**FUSED, **STRICT, "algorithm": "direct"},
        shows=rows("relay", "simple", "scatter alltoall"),
    )
    yield suite(
        "neighbors_meet_twice",
        "_fused",
        ranks=2,
        settings={**FUSED, **STRICT},
        shows=(row("relay", operation=ANY),),
    )


def copies_share_a_wait(scratch):
    """Of three passes, rank 0 runs the moves. Rank 1 waits for four of its six copies."""
    events = json.loads((scratch / "run.json").read_text())["traceEvents"]
    counts = Counter((e["pid"], e.get("cat")) for e in events)
    found = sorted((counts[pid, "launch"], counts[pid, "kernel"]) for pid in {p for p, _ in counts})
    assert found == [(3, 3), (6, 4)], found


def without_mps():
    """No kernel may wait for another rank's there."""
    spinning = (
        row("(relay|ring|chain|tree|pat|pairwise)", operation=ANY),
        row(ANY, "ll", operation=ANY),
    )
    for name, settings in (("collectives_plain", {}), ("collectives_mixed", PLAIN_STOCK)):
        yield suite(
            f"{name} random_any_memory",
            "_without_mps",
            settings={**UNMAPPED, **settings},
            environment={**NO_MPS, "TEST_SEED": 40},
            shows=(row("direct", "simple", note="bounced", operation=ANY),),
            never=spinning,
            needs=SIMULATOR,
        )
    yield suite(
        "a_sum_of_three_passes",
        "_without_mps",
        ranks=2,
        settings={"trace": "{scratch}/run.json"},
        environment=NO_MPS,
        verify=copies_share_a_wait,
        needs=SIMULATOR,
    )
    yield suite(
        "short_calls_take_no_time_slice odd_lengths_take_no_time_slice",
        settings={"map_at_once": 0},
        environment=NO_MPS,
        shows=(row("host", calls=11, note="short, and ranks share a GPU without MPS"),),
        never=("which is slow",),
        needs=SIMULATOR,
    )
    yield suite(
        "short_sums_keep_their_bits",
        ranks=4,
        settings={"map_at_once": 0},
        environment=NO_MPS,
        shows=(row("host", calls=2), row("direct", calls=3)),
        needs=SIMULATOR,
    )


FULL_GPU = suite(
    "a_full_gpu_has_no_room_for_scratch",
    shows=(
        row(ANY, transport="shm", calls=3, note="no room for scratch"),
        row("direct", "ll", "ipc", calls=1),
    ),
    once=(r"for want of memory:\non rank 1, cuMemAlloc failed",),
    needs=SIMULATOR,
)
CASES = [*fused(), *without_mps(), FULL_GPU]
