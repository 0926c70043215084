"""libgpucoll-aware: preloaded, linked, and beside a PMPI tool."""

from case import SIMULATOR, Case, row

SUITE = "test/aware/suite"
QUERY = "test/aware/query"
LIBRARY = "{build}/ompi/.libs/libgpucoll-aware.so"
TOOL = "{build}/test/aware/.libs/pmpi_tool.so"
ONE_PACK = f"{SUITE} packs_follow_the_legacy_stream"
OVERRUN = "failed:\na buffer of 8388608 bytes has only"
FILES = "files nonblocking_collectives short_reads external_files starts_do_not_wait bad_files"
# Each of these ranks goes without something that the answer yes needs.
WITHOUT = (
    "OMPI_MCA_pml_gpucoll_enable=0",
    "OMPI_MCA_coll_gpucoll_priority=-1",
    "LD_LIBRARY_PATH=",
)

CASES = [
    Case(
        "aware_calls",
        f"gpucoll-run {SUITE} packs absolute_addresses replaces bad_packs {FILES}",
        ranks=2,
        environment={"OMPI_MCA_io": "ompio"},
        shows=(
            row("direct", operation="pack"),
            row("host", operation="file_read"),
            f"MPI_Pack on MPI_COMM_WORLD {OVERRUN}",
            rf"MPI_File_write_at_all on data-\d {OVERRUN}",
        ),
    ),
    Case(
        "aware_romio",
        f"gpucoll-run {SUITE} files short_reads short_pending_reads",
        ranks=2,
        environment={"OMPI_MCA_io": "^ompio"},
    ),
    Case(
        "aware_beside_a_tool",
        f"env LD_PRELOAD={TOOL} gpucoll-run {ONE_PACK} : "
        f"env LD_PRELOAD={LIBRARY}:{TOOL} {ONE_PACK}",
        ranks=1,
        shows=(r"(?s)(the tool saw MPI_Pack.*){2}",),
        never=(r"(?s)(the tool saw MPI_Pack.*){3}",),
    ),
    Case(
        "aware_query_says_no",
        " : ".join(f"env {setting} {QUERY} 0" for setting in WITHOUT),
        ranks=1,
        needs=SIMULATOR,
    ),
    Case(
        "aware_query_left_out", f"{QUERY} 0", ranks=1, flags="--mca coll ^gpucoll", needs=SIMULATOR
    ),
    Case("aware_query_says_yes", f"{QUERY} 1", ranks=1, flags=""),
    Case("aware_fortran", "test/aware/fortran {scratch}/data", ranks=1, needs=("fortran",)),
    Case(
        "aware_sessions",
        f"gpucoll-run {SUITE} replaces_in_two_sessions",
        ranks=2,
        # Open MPI's own UCX components crash in a second session.
        flags="--mca coll gpucoll --mca pml ob1 --mca osc ^ucx",
        needs=("sessions",),
    ),
]
