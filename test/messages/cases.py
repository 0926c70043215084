"""Sends and receives on GPU memory."""

import json

from case import ANY, NO_MPS, OWN_GPUS, PAIR, QUICK_MAPPINGS, SIMULATOR, TCP, TWO_NODES, Case, row

OB1 = "--mca coll gpucoll --mca pml ob1"
UCX = "--mca coll gpucoll --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
ACROSS_NODES = {"ranks": 4, "nodes": TWO_NODES, "environment": TCP, "needs": ("ucx",)}
BETWEEN_NODES = {**ACROSS_NODES, "ranks": 2, "nodes": PAIR}
SUITE = "test/messages/suite"
CALLS = """short_sends_complete_without_their_receiver a_synchronous_send_outlasts_a_probe
blocking_modes_and_sendrecv only_an_unmatched_receive_is_cancelled a_message_outlives_its_handles
one_message_over_several_kinds_of_memory long_messages_go_in_pieces
a_truncated_receive_strands_no_sender"""
ORDER = """messages_follow_the_legacy_stream nor_any_later_work
sends_behind_a_busy_stream_hold_up_nothing many_places_in_the_stream_stay_apart"""
REFUSED = r"gpucoll: MPI_{} on MPI_COMM_WORLD failed:\na buffer of 268435456 bytes has only"


def messages(names, suffix="", **options):
    options.setdefault("ranks", 2)
    return Case(names.split()[0] + suffix, f"{SUITE} {names}", **options)


def sent(algorithm, transport=ANY, note="", operation="i?s?send(_init)?", **options):
    return row(algorithm, transport=transport, note=note, operation=operation, **options)


def check_trace(folder):
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    ends = {(e["name"], e["args"]["peer"]) for e in events if "peer" in e.get("args", {})}
    assert ends == {("MPI_Send", 1), ("MPI_Recv", 0)}, ends


def timing_out(suffix, sender, **options):
    return messages(
        "unmatched_messages_time_out",
        suffix,
        settings={"timeout": 1},
        shows=(
            rf"MPI_Send of 307200 bytes to rank 1 with tag 5 on MPI_COMM_WORLD waits for {sender}",
            r"MPI_Irecv of 307200 bytes from rank any with tag 6 .* waits for a matching send",
            r"running +MPI_Irecv +1 +307200",
            r"MPI_Send on MPI_COMM_WORLD failed:\nit made no progress for 1 s",
        ),
        **options,
    )


CASES = [
    messages("random_messages", ranks=3, flags=OB1, shows=(sent("direct"), sent("bounce", "ipc"))),
    messages("random_messages", "_on_ucx", ranks=3, flags=UCX, needs=("ucx",)),
    messages("random_messages", "_unmapped", settings={"map_buffers": 0}),
    messages("random_messages", "_across_nodes", shows=(sent("proxy", "ucx"),), **ACROSS_NODES),
    messages("random_messages", "_without_mps", environment=NO_MPS, needs=SIMULATOR),
    messages(
        "random_messages",
        "_between_islands",
        ranks=3,
        environment={**OWN_GPUS, "GPUCOLL_SIM_LINKS": "pcie", "GPUCOLL_SIM_ISLAND": 2},
        needs=SIMULATOR,
    ),
    messages("random_messages_on_threads", flags=OB1, threads=True),
    messages("random_messages_on_threads", "_on_ucx", flags=UCX, needs=("ucx",)),
    messages("random_messages_on_threads", "_across_nodes", **ACROSS_NODES),
    messages(CALLS, flags=OB1, threads=True),
    messages(CALLS, "_on_ucx", flags=UCX, needs=("ucx",)),
    messages(CALLS, "_between_nodes", **BETWEEN_NODES),
    messages("partitions_and_isendrecv threads_come_later", needs=("sessions",)),
    messages(
        "all_lengths_and_kinds_pass",
        settings={"trace": "{scratch}/trace.json"},
        shows=(
            sent("direct", "ipc"),
            sent("bounce", "host", "short"),
            sent("bounce", "ipc", "bounced: memory that peers cannot map"),
            sent("bounce", "host", "an end cannot use the other's GPU memory", operation="recv"),
        ),
        verify=check_trace,
    ),
    messages(
        "all_lengths_and_kinds_pass",
        "_before_mapping_pays",
        settings={"map_at_once": 0},
        shows=(sent("bounce", "ipc", "bounced: too few uses to repay mapping"),),
        never=(sent("direct"),),
    ),
    messages(
        "all_lengths_and_kinds_pass",
        "_once_mapping_pays",
        settings={"map_at_once": 0, **QUICK_MAPPINGS},
        shows=(sent("direct"),),
    ),
    messages(
        "all_lengths_and_kinds_pass",
        "_between_nodes_without_a_network",
        shows=(sent("host", "mpi", "no network buffer"),),
        **{**BETWEEN_NODES, "environment": {"OMPI_MCA_gpuproxy": "ipc"}},
    ),
    messages(
        "all_lengths_and_kinds_pass",
        "_on_verbs",
        nodes=PAIR,
        guest=True,
        shows=(sent("proxy", "verbs"),),
    ),
    messages("a_host_message_of_a_notices_length_takes_nothing a_rank_without_cuda_receives"),
    messages("messages_spare_a_capture"),
    messages(
        "all_lengths_and_kinds_pass", "_under_monitoring", flags="--mca pml_monitoring_enable 1"
    ),
    Case(
        "a_peer_without_the_layer",
        f"{SUITE} a_peer_without_the_layer : env OMPI_MCA_pml_gpucoll_enable=0 "
        f"{SUITE} a_peer_without_the_layer",
        ranks=1,
        shows=(sent("host", "mpi", "the peer lacks gpucoll or differs"),),
    ),
    messages(
        "managed_memory_passes",
        "_by_open_mpi_between_nodes",
        flags=f"{OB1} --mca pml_gpucoll_across_nodes open_mpi",
        shows=(sent("stock", "mpi"), sent("stock", "mpi", operation="recv")),
        never=(sent("proxy"),),
        **BETWEEN_NODES,
    ),
    messages(
        "managed_memory_passes",
        "_by_open_mpi_with_fault_tolerance",
        flags=f"{OB1} --with-ft ulfm",
        once=("sends and receives cannot take GPU memory in this job:\nOpen MPI's fault tol",),
        never=(sent(ANY),),
        needs=("sessions",),
    ),
    messages("messages_survive_a_reset"),
    messages(ORDER, threads=True, resident=True),
    messages(
        ORDER,
        "_between_nodes",
        threads=True,
        resident=True,
        **BETWEEN_NODES,
    ),
    messages("first_messages_pass_beside_a_resident_kernel", resident=True),
    messages("a_message_goes_on_while_its_rank_computes", threads=True),
    messages("a_halo_takes_one_launch", resident=True),
    messages(
        "a_buffer_past_its_allocation_is_refused",
        shows=tuple(REFUSED.format(call) for call in ("Send", "Isend", "Recv", "Irecv")),
    ),
    timing_out("", "a matching receive"),
    timing_out("_between_nodes", "that rank", **BETWEEN_NODES),
    messages(
        "a_receive_posted_early_is_not_stuck",
        settings={"timeout": 1},
        never=("no progress",),
    ),
    messages(
        "a_full_gpu_sends_through_the_host",
        once=("a GPU has no room for the scratch of sends and receives",),
        needs=SIMULATOR,
    ),
    messages("thousands_are_pending unreceived_messages_hold_up_no_other"),
    messages("freed_buffers_come_back", needs=("alone",)),
    messages("a_full_gpu_gets_a_sent_buffer_back", needs=("alone",)),
]
