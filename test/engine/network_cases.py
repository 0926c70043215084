"""Below the MPI layer: the network's thread, peers and registered memory, and tasks on it."""

from case import BELOW_MPI, ENGINE, PAIR, QUIET, TCP, TWO_NODES, Case


def network(names, suffix="", environment=(), **options):
    options = {"ranks": 2, "nodes": PAIR, "never": QUIET, "threads": True, **options}
    return Case(
        names.split()[0] + suffix,
        f"{ENGINE} {names}",
        flags=BELOW_MPI,
        environment={**TCP, **dict(environment)},
        needs=("ucx",),
        **options,
    )


def alone(names, suffix="", **options):
    return network(names, suffix, ranks=1, nodes="", **options)


def both_runners(suffix, nodes, ranks, tasks, triggers):
    line = rf"rank 0 ran {tasks} tasks on 100001 ints, with {triggers} triggers"
    return network(
        "both_runners_run_the_same_tasks", suffix, nodes=nodes, ranks=ranks, shows=(line,)
    )


TRAFFIC = (
    "network_moves_data network_is_shared_by_threads network_answers_while_the_program_computes"
)
TWO_PORTS = {"OMPI_MCA_gpuproxy_ucx_threads": 4}
LOST = "the connection to rank 1 on node node-b, through ucx device tcp, failed: UCX could not "

CASES = [
    both_runners("_fused", "", 3, tasks=1, triggers=0),
    both_runners("_on_a_rail", PAIR, 2, tasks=1, triggers=1),
    both_runners("_in_a_hierarchy", TWO_NODES, 4, tasks=3, triggers=1),
    network(TRAFFIC),
    network(TRAFFIC, "_by_ucx_rma", {"OMPI_MCA_gpuproxy_ucx_always_rma": 1}),
    network(f"{TRAFFIC} network_checks_addresses", "_on_two_ports", TWO_PORTS),
    network("network_is_polled_only_while_busy network_revokes_memory"),
    network(
        "transfers_take_every_way transfers_match_in_order transfers_fail_alone "
        "transfers_swap_a_strided_block transfers_pack_a_host_block_beside_a_gpus "
        "transfers_end_on_a_broken_team"
    ),
    network("network_hears_a_request_at_any_moment"),
    network("network_names_a_lost_peer", shows=(LOST + "reach", LOST + "connect"), never=()),
    network(
        "network_checks_addresses",
        shows=("node node-b uses the gpuproxy component Xcx, and this node ucx",),
    ),
    alone("network_tries_its_nics", "_nearest", shows=("started on tcp",)),
    *(
        alone(
            "network_tries_its_nics",
            f"_with_{threads}_threads",
            environment={"OMPI_MCA_gpuproxy_ucx_threads": threads},
            shows=(f"started on tcp with {ports} ports",),
        )
        for threads, ports in ((3, 1), (4, 2), (100, 4))
    ),
    alone(
        "network_tries_its_nics",
        "_stated",
        environment={"OMPI_MCA_gpuproxy_nics": "absent2"},
        shows=("ucx on absent2: UCX has no active RDMA device absent2",),
    ),
    alone(
        "registrations_are_kept_until_freed registrations_make_room_or_say_why_not "
        "gpudirect_is_tested_once registering_leaves_a_capture_alone a_gpu_gets_its_nearest_nics",
        environment={"OMPI_MCA_gpuproxy_ucx_threads": 0},  # the stand-in NIC has one port
    ),
]
