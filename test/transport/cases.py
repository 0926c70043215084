"""One conformance suite for every gpuproxy component."""

from case import BELOW_MPI, ENGINE, GPUDIRECT, SIMULATOR, Case

TRANSFERS = (
    "puts_and_gets long_transfers notices_follow_their_bytes signals_follow_puts "
    "flush_waits_for_landing messages_keep_their_order long_mixed_batch "
    "whole_words_land_as_promised gpu_memory_where_it_is_taken registering_runs_beside_transfers"
)
CONNECTIONS = (
    "connecting_is_one_sided port_reaches_itself many_endpoints_at_once descriptor_wakes_a_sleeper "
    "closing_leaves_no_descriptors disconnecting_fails_what_is_pending"
)
FAULTS = (
    "bad_addresses bad_keys bad_lengths_and_topics target_drops_unknown_topics "
    "failed_registration refused_connection peer_goes_away"
)
NETWORK_FAULTS = f"{FAULTS} target_enforces_its_keys"
ONLY_VERBS = (
    "verbs_picks_device_and_gid verbs_heeds_parameters verbs_signals_selectively "
    "verbs_keys_belong_to_one_port verbs_reports_an_error_in_mid_batch "
    "verbs_falls_back_to_peer_memory verbs_keeps_one_queue_pair_at_each_end"
)
NEED_ROOM = (
    "signals_follow_puts gpu_memory_where_it_is_taken many_endpoints_at_once "
    "disconnecting_fails_what_is_pending"
)
# With assertions on, UCX 1.13 aborts if an RDMA endpoint is closed while it connects. These do not.
UCX_ON_ROCE = (
    "puts_and_gets notices_follow_their_bytes signals_follow_puts flush_waits_for_landing "
    "whole_words_land_as_promised connecting_is_one_sided descriptor_wakes_a_sleeper"
)
SENDER = (
    "ucx_sender_wakes_only_for_long_fragments ucx_sender_keeps_the_order "
    "ucx_sender_lets_go_at_a_disconnect ucx_sender_reports_a_lost_peer"
)
ONE_THREAD = {"OMPI_MCA_gpuproxy_ucx_threads": 0}
WITH_SENDER = {"OMPI_MCA_gpuproxy_ucx_threads": 2}
LATE_WRITES = {
    **ONE_THREAD,
    "UCX_TLS": "tcp",
    "OMPI_MCA_gpuproxy_ucx_always_rma": 1,
    "LD_PRELOAD": "{build}/test/preload/.libs/mock_ucx.so",
}
IMPATIENT = {"OMPI_MCA_gpuproxy_verbs_connect_timeout": 3}


def conformance(component, part, tests, environment=(), **options):
    return Case(
        f"transport_{component}_{part}",
        f"test/transport/suite {tests}",
        ranks=2,
        flags=BELOW_MPI,
        environment={**dict(environment), "OMPI_MCA_gpuproxy": component},
        threads=True,
        **options,
    )


def ipc():
    yield conformance("ipc", "transfers", TRANSFERS, shows=("GPU memory: taken",))
    yield conformance("ipc", "connections", f"{CONNECTIONS} {FAULTS} nothing_listens")


def ucx():
    def case(part, tests, environment=(), **options):
        settings = {"UCX_TLS": "tcp", **dict(environment)}
        return conformance("ucx", part, tests, settings, needs=("ucx",), **options)

    quiet = (r"UCX +(WARN|ERROR)",)
    yield case("transfers", TRANSFERS, never=quiet)
    yield case("transfers_by_rma", TRANSFERS, {"OMPI_MCA_gpuproxy_ucx_always_rma": 1}, never=quiet)
    yield conformance(
        "ucx",
        "late_writes",
        "signals_and_flushes_follow_puts_to_a_gpu",
        LATE_WRITES,
        needs=("ucx", *SIMULATOR),
    )
    yield case("transfers_on_one_thread", TRANSFERS, ONE_THREAD, never=quiet)
    yield case("transfers_with_sender", TRANSFERS, WITH_SENDER, never=quiet)
    yield case("receiver", "ucx_receives_on_a_second_thread", shows=("filled its queue [1-9]",))
    yield case("sender", SENDER, WITH_SENDER)
    yield case("faults_with_sender", NETWORK_FAULTS, WITH_SENDER)
    # UCX logs these two, and carries on: it polled a socket that it had just handed on, or could
    # not tell a closed port that an abandoned connection is gone.
    harmless = r"recv\(-1\) failed|connection establishment .* was unsuccessful"
    yield case("connections", CONNECTIONS, never=(f"{quiet[0]}(?!.*({harmless}))",))
    yield case(
        "faults",
        NETWORK_FAULTS,
        shows=(
            "refused: UCX could not connect",
            "gone: UCX could not",
            "overreach: the peer refused a transfer outside its registered memory",
        ),
    )
    yield conformance(
        "ucx",
        "on_roce",
        UCX_ON_ROCE,
        needs=("ucx",),
        guest=True,
        shows=("whole words landed unattended",),
    )


def verbs():
    def case(part, tests, environment=(), **options):
        settings = {**GPUDIRECT, **dict(environment)}
        return conformance("verbs", part, tests, settings, guest=True, **options)

    yield case("transfers", TRANSFERS, shows=("GPU memory: taken", "whole words landed unattended"))
    yield case(
        "connections",
        f"{CONNECTIONS} nothing_listens {ONLY_VERBS}",
        shows=("spoiled: a transfer failed on rxe0: remote operation error",),
    )
    yield case("short_queues", NEED_ROOM, {"OMPI_MCA_gpuproxy_verbs_queue_depth": 2})
    yield case(
        "faults",
        f"{NETWORK_FAULTS} verbs_ignores_strangers",
        IMPATIENT,
        shows=(
            "failed registration: rxe0 cannot register 65536 bytes of host memory: Bad address",
            "refused: the peer did not answer rxe0, GID 1, in 3 s",
            "gone: a transfer failed on rxe0: transport retry counter exceeded",
            "overreach: a transfer failed on rxe0: remote access error",
        ),
    )


def between_nodes(name, tests, **options):
    """The layer above verbs, with its thread."""
    return Case(
        f"transport_verbs_{name}",
        f"{ENGINE} {tests}",
        ranks=2,
        flags=BELOW_MPI,
        nodes="node-a:1,node-b:1",
        guest=True,
        threads=True,
        **options,
    )


TRAFFIC = (
    "network_moves_data network_is_shared_by_threads network_answers_while_the_program_computes "
    "network_revokes_memory"
)
LOST = "the connection to rank 1 on node node-b, through verbs device rxe0, failed: "

CASES = [
    *ipc(),
    *ucx(),
    *verbs(),
    between_nodes("between_nodes", TRAFFIC),
    between_nodes(
        "names_a_lost_peer",
        "network_names_a_lost_peer",
        environment=IMPATIENT,
        shows=(LOST + "a transfer failed", LOST + "the peer did not answer"),
    ),
]
