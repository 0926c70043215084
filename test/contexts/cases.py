"""The program's contexts: busy ones, captures in them, its own, and green ones."""

from case import (
    ANY,
    FUSED_OR_COPIED,
    OWN_GPUS,
    PAIR,
    QUICK_MAPPINGS,
    QUIET,
    SIMULATOR,
    STRICT,
    TCP,
    TWO_NODES,
    Case,
    row,
)

BUSY = "the GPU was too busy to load kernels"
NO_WARNING = ("which is slow", "without NVLS")


def here(name, suffix="", **options):
    return Case(f"context_{name}{suffix}", f"test/contexts/suite {name}", **{"ranks": 2, **options})


def across(name, nodes=PAIR, settings=(), never=(), **options):
    return here(
        name,
        "_across_nodes",
        nodes=nodes,
        ranks=2 if nodes == PAIR else 4,
        environment=TCP,
        needs=("ucx",),
        settings={"algorithm": "ring", **dict(settings)},
        never=(*QUIET, *never),
        **options,
    )


def calls(count, algorithm, note="", operation="allreduce"):
    return row(algorithm, note=note, operation=operation, calls=count)


def first_calls():
    name = "the_first_call_passes_a_resident_kernel"
    staged = calls(2, "host", BUSY)
    yield here(name, shows=(staged, calls(2, "direct")), never=NO_WARNING, threads=True)
    yield here(name, "_strict", settings=STRICT, shows=(staged, calls(2, "direct")))
    yield across(name, TWO_NODES, shows=(staged, calls(2, "ring")), never=NO_WARNING)
    for algorithm in ("ring", "nvls"):
        yield here(
            name,
            f"_{algorithm}",
            settings={"algorithm": algorithm},
            environment=OWN_GPUS,
            needs=SIMULATOR,
            shows=(staged, calls(2, algorithm)),
            never=NO_WARNING,
        )
    name = "calls_follow_the_legacy_stream_during_a_capture"
    yield here(name)
    yield here(name, "_staged", settings={"algorithm": "host"})
    name = "a_persistent_call_gets_its_kernels_later"
    staged = calls(1, "host", BUSY, "allreduce_init")
    yield here(name, shows=(staged, calls(2, "direct", "", "allreduce_init")))
    yield across(name, shows=(staged, calls(2, "ring", "", "allreduce_init")))
    for name in ("the_first_call_follows_the_default_stream", "the_first_call_overlaps_later_work"):
        yield here(name, settings=STRICT, shows=(row("direct", operation="i?allreduce"),))
        yield across(name, settings=STRICT, shows=(row("ring", operation="i?allreduce"),))
    yield across(
        "an_exchange_does_without_kernels",
        settings=STRICT,
        shows=(row("pairwise", transport="ucx", operation="alltoallv"),),
    )


def releases():
    name = "a_datatypes_table_grows_beside_a_resident_kernel"
    yield here(name, shows=(calls(2, FUSED_OR_COPIED, operation="alltoallv"),))
    yield across(name, shows=(calls(2, "pairwise", operation="alltoallv"),))
    yield here(
        "peers_free_their_buffers_beside_a_resident_kernel",
        shows=(calls(4, "direct"),),
        needs=("alone",),
        threads=True,
    )
    yield here(
        "a_buffer_takes_the_place_of_a_mapped_one",
        settings=QUICK_MAPPINGS,
        shows=(calls(10, "direct", "\n"),),
    )
    yield here("short_memory_comes_back_without_mpi_calls", needs=SIMULATOR)
    yield here(
        "a_context_that_is_never_idle_stops_mapping",
        settings=QUICK_MAPPINGS,
        shows=(row(ANY, note="bounced: mapping failed"),),
        needs=SIMULATOR,
    )
    yield here(
        "the_driver_cannot_tell_what_is_idle",
        settings=QUICK_MAPPINGS,
        shows=(row("direct"),),
        never=(row("host"),),
        needs=SIMULATOR,
    )
    yield here("many_calls_are_pending_beside_a_resident_kernel", never=(row("host"),))
    yield here("mpi_ends_beside_a_resident_kernel", shows=(row("direct"),))
    yield across("mpi_ends_beside_a_resident_kernel", shows=(row("ring"),))
    name = "a_stream_communicator_waits_only_for_its_calls"
    yield here(name, settings={"channels": 4})
    yield across(name, settings={"channels": 4})


def captures():
    name = "the_first_call_spares_a_capture"
    remedy = ("made a CUDA graph before", "coll_gpucoll_wait_to_load")
    yield here(name, shows=(calls(1, "host"),), once=remedy)
    yield here(name, "_and_may_wait", settings={"wait_to_load": 1}, shows=(calls(1, "direct"),))
    name = "the_first_call_passes_a_graph_and_a_resident_kernel"
    yield here(name, shows=(calls(2, "host"),), once=remedy)
    yield across(name, shows=(calls(2, "host"),))
    yield here(
        "a_program_with_graphs_frees_beside_a_resident_kernel",
        settings=QUICK_MAPPINGS,
        shows=(row("direct"),),
        needs=("alone",),
        threads=True,
    )
    yield here("windows_give_memory_back_after_an_early_graph", needs=SIMULATOR)
    yield here("a_peers_free_spares_a_capture", shows=(calls(2, "direct"),))


def own_contexts():
    for name in (
        "an_own_context_is_the_only_one",
        "a_green_context_takes_the_primary_one_along",
        "a_green_context_may_be_destroyed",
        "calls_follow_a_green_contexts_default_stream",
    ):
        yield here(name, shows=(row("direct"),), never=(row("host"),))
    yield here(name, "_staged", settings={"algorithm": "host"}, shows=(row("host"),))


CASES = [*first_calls(), *releases(), *captures(), *own_contexts()]
