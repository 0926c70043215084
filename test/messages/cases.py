"""Sends and receives on GPU memory."""

from case import ANY, NO_MPS, OWN_GPUS, SIMULATOR, TCP, TWO_NODES, Case, row

OB1 = "--mca coll gpucoll --mca pml ob1"
UCX = "--mca coll gpucoll --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
ACROSS_NODES = {"ranks": 4, "nodes": TWO_NODES, "environment": TCP, "needs": ("ucx",)}


def messages(names, suffix="", **options):
    options.setdefault("ranks", 2)
    return Case(names.split()[0] + suffix, f"test/messages/suite {names}", **options)


def sent(algorithm, transport=ANY, note="", operation="i?s?send(_init)?", **options):
    return row(algorithm, transport=transport, note=note, operation=operation, **options)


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
    messages("random_messages_on_threads", "_across_nodes", threads=True, **ACROSS_NODES),
]
