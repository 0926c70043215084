"""Calls that go through host copies to Open MPI's own collectives, and ops on the host."""

from case import ANY, PAIR, PLAIN_STOCK, QUIET, TCP, TWO_NODES, row, suite

FORCED = {**PLAIN_STOCK, "algorithm": "host"}
STAGED = (row("host", operation=ANY),)
NODES = {"needs": ("ucx",), "never": QUIET}
# Segments that no block is a multiple of, which ranks cut alike only if their elements are alike.
SEGMENTED = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": 1,
    "OMPI_MCA_coll_tuned_bcast_algorithm": 3,
    "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": 1001,
    "OMPI_MCA_coll_tuned_reduce_algorithm_segmentsize": 1001,
}


def random_calls():
    names = ("staged_calls", "staged_blocks_that_meet", "staged_calls_beside_host_ranks")
    for seed, name in enumerate(names):
        yield suite(
            name, "_forced", settings=FORCED, environment={"TEST_SEED": seed + 1}, shows=STAGED
        )
        yield suite(
            name,
            "_across_nodes",
            ranks=4,
            nodes=TWO_NODES,
            settings=PLAIN_STOCK,
            environment={**TCP, "TEST_SEED": seed + 3},
            shows=STAGED,
            **NODES,
        )
    yield suite("staged_calls_beside_host_ranks", settings=PLAIN_STOCK, shows=STAGED)
    yield suite("staged_calls_between_groups", shows=STAGED)
    yield suite("staged_calls", "_reproducible", settings={**FORCED, "reproducible": 1})
    yield suite(
        "staged_calls_cut_by_the_element",
        settings={"algorithm": "host"},
        environment=SEGMENTED,
        shows=STAGED,
    )


def buffers():
    for name in (
        "staging_grows_with_the_data",
        "staged_arguments_never_meet_each_other",
        "staged_arguments_never_meet_the_programs",
        "many_types_over_host_and_gpu",
        "rows_from_host_memory_to_a_gpu",
    ):
        yield suite(name, settings=FORCED, shows=STAGED)
    yield suite("serial_reductions_grow_with_the_data", settings={**FORCED, "reproducible": 1})
    yield suite("staged_displacements_past_an_int", settings=FORCED, needs=("gpu", "alone"))
    yield suite("host_memory_registered_in_part", ranks=2)
    yield suite("host_memory_registered_in_part", "_staged", ranks=2, settings=FORCED)
    yield suite(
        "staged_arguments_never_meet_each_other host_memory_registered_in_part",
        "_across_nodes",
        ranks=2,
        nodes=PAIR,
        environment=TCP,
        shows=STAGED,
        **NODES,
    )


def host_ops():
    kernels = {"shows": (row("direct", operation="reduce_local"),)}
    windows = "--mca osc gpucoll"
    yield suite("host_ops_match_kernels", ranks=1, **kernels)
    yield suite("host_ops_beside_a_host_rank", ranks=2, **kernels)
    yield suite("host_ops_in_a_window", ranks=2, flags=f"--mca coll gpucoll {windows}", **kernels)
    yield suite(
        "host_ops_without_the_coll_component", ranks=2, flags=f"--mca coll ^gpucoll {windows}"
    )
    # Under mpirun, Open MPI 5.0.7 now and then hangs in the fence of these, without gpucoll too.
    yield suite("host_ops_in_each_session", ranks=0, needs=("sessions",))


CASES = [*random_calls(), *buffers(), *host_ops()]
