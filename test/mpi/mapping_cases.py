"""When peers map a program's buffers. Most other cases have that done at first use."""

from case import (
    FUSED_OR_COPIED,
    OWN_GPUS,
    PLAIN_STOCK,
    SIMULATOR,
    STAGED,
    STRICT,
    TCP,
    TWO_NODES,
    row,
    suite,
)

DEFAULTS = {"map_at_once": 0}
MAPPED = "\n"
TOO_FEW_USES = "bounced: too few uses"
OVER_LIMIT = "bounced: over the limit"


def calls(count, note, operation="allreduce"):
    return row("direct", note=note, operation=operation, calls=count)


def pair(name, suffix="", settings=DEFAULTS, **options):
    return suite(name, suffix, ranks=2, settings={**STRICT, **settings}, **options)


def costing(microseconds, **settings):
    """The options of a case in which a mapping takes so long."""
    return {
        "files": {"tuning": f"gpucoll-tuning 1\nmap_us {microseconds}\n"},
        "settings": {**DEFAULTS, "tuning_file": "{scratch}/tuning", **settings},
    }


def earning():
    name = "new_buffers_are_not_mapped"
    yield pair(name, shows=(calls(400, TOO_FEW_USES),))
    name = "a_reused_buffer_is_mapped"
    yield pair(name, shows=(row("direct", note=TOO_FEW_USES), calls(r"\d\d", MAPPED)))
    # Scratch adds 1.4 us for each peer's launch and 0.58 for the lease. A mapping takes each 640.
    yield pair(name, "_by_the_model", shows=(calls(323, TOO_FEW_USES),), needs=SIMULATOR)
    yield suite(
        name,
        "_later_on_more_ranks",
        settings=DEFAULTS,
        shows=(calls(378, TOO_FEW_USES),),
        needs=SIMULATOR,
    )
    yield pair(
        name,
        "_soon_without_mps",
        environment={"GPUCOLL_SIM_NO_MPS": 1},
        shows=(calls(2, TOO_FEW_USES),),
        needs=SIMULATOR,
    )
    yield pair("every_nth_allocation_is_mapped", **costing(5), shows=(calls(r"[48]0", MAPPED),))
    yield pair(
        "long_calls_repay_a_mapping_sooner", **costing(100), shows=(row("direct", note=MAPPED),)
    )
    yield suite(
        "one_sum",
        "_by_forced_nvls_on_shared_gpus",
        ranks=4,
        settings={**DEFAULTS, **STRICT, "algorithm": "nvls"},
        environment={"GPUCOLL_SIM_DEVICES": 2},
        shows=(row("nvls"),),
        needs=SIMULATOR,
    )
    yield pair(
        "persistent_requests_map_at_once",
        shows=(calls(2, MAPPED, "allreduce_init"), calls(1, OVER_LIMIT, "allreduce_init")),
        needs=("alone",),
    )


def limits():
    yield pair(
        "mappings_are_capped",
        settings={},
        shows=(calls(40, MAPPED), calls(20, OVER_LIMIT)),
        needs=("alone",),
    )
    yield pair(
        "an_unused_mapping_makes_room",
        shows=(calls(1, MAPPED, "iallreduce"),),
        needs=SIMULATOR,
        threads=True,
    )
    yield suite(
        "a_freed_buffer_makes_room_at_once",
        ranks=2,
        settings={"algorithm": "tree"},
        shows=(row("tree"), row("direct", operation="scan", note="(?!bounced)")),
        never=("bounced",),
        needs=SIMULATOR,
    )
    yield pair(
        "buffers_are_mapped_after_thousands_of_others",
        settings={"share_gpu": 0, "algorithm": "direct", "protocol": "simple"},
        shows=(calls(1, MAPPED),),
    )
    yield pair(
        "a_full_gpu_gets_its_buffers_back",
        shows=(row("direct", note="bounced: GPU memory is too tight"),),
        needs=("alone",),
    )
    yield pair(
        "a_long_call_maps_a_large_allocation_for_itself",
        **costing(1),
        shows=(calls(3, MAPPED),),
        needs=("alone",),
    )
    yield suite(
        "steps_across_nodes_keep_their_mappings",
        ranks=4,
        nodes=TWO_NODES,
        settings={**STRICT, "algorithm": "ring"},
        environment={**TCP, **OWN_GPUS},
        needs=("ucx", *SIMULATOR),
    )
    yield pair(
        "buffers_over_several_handles_are_mapped",
        settings={},
        shows=(calls(9, MAPPED), calls(2, "bounced: memory that peers cannot map")),
        needs=("alone",),
    )
    yield pair(
        "the_report_says_why_buffers_bounce",
        settings={},
        shows=(
            calls(1, "bounced: memory that peers cannot map"),
            calls(1, "bounced: host memory", "iallreduce"),
            calls(1, "bounced: in place", "alltoall"),
            row(FUSED_OR_COPIED, note="bounced: an irregular datatype", operation="bcast", calls=1),
        ),
    )


def results():
    """Buffers of different lengths come to be mapped in different calls."""
    for ranks, gpus in ((3, 1), (4, 2)):
        yield suite(
            "collectives_mixed random_any_memory",
            f"_mapped_by_use_{gpus}_gpus",
            ranks=ranks,
            **costing(2 / (ranks - 1), **PLAIN_STOCK),
            environment={"GPUCOLL_SIM_DEVICES": gpus, "TEST_SEED": 20 + ranks},
        )
    yield suite("collectives_plain", "_by_default", settings=DEFAULTS, never=STAGED)
    yield suite(
        "collectives_plain",
        "_by_default_across_nodes",
        ranks=4,
        nodes=TWO_NODES,
        settings={**DEFAULTS, **PLAIN_STOCK, "algorithm": "ring"},
        environment={**TCP, **OWN_GPUS},
        needs=("ucx",),
    )


CASES = [*earning(), *limits(), *results()]
