"""The engine below the MPI layer, and what it assumes of the driver."""

from case import BELOW_MPI, ENGINE, OWN_GPUS, SIMULATOR, Case


def engine(name, **options):
    return Case(name, f"{ENGINE} {name}", flags=BELOW_MPI, **options)


def below_mpi():
    for name in (
        "flags_wrap",
        "plans_are_reused",
        "one_rank_picks_among_plans",
        "kernels_pause_at_once",
        "listed_blocks_pause_at_once",
        "thread_drives_a_pending_call",
        "leases_cannot_deadlock",
    ):
        yield engine(name, environment={**OWN_GPUS, "GPUCOLL_SIM_SEED": 3})
    yield engine("shared_slots_pause_at_once", environment={"GPUCOLL_SIM_SEED": 3})
    yield engine("multicast_pauses_at_once", environment=OWN_GPUS, needs=SIMULATOR)
    yield engine("service_refuses_other_users", ranks=1, needs=("root",))
    yield engine("a_large_grid_passes_its_gate_whole", ranks=1)
    yield engine("telling_a_busy_peer_never_waits", ranks=1)
    yield engine("threads_run_out_of_memory_together", ranks=1)
    yield engine("driver_contract", ranks=2)
    yield engine("driver_contract_on_contexts", ranks=1)


CASES = list(below_mpi())
