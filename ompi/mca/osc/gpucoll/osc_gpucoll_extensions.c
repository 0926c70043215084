/* The MPIX_ calls on windows. No binding of Open MPI's has checked their arguments. */
#include "ompi/mca/osc/gpucoll/osc_gpucoll.h"

#include "opal/runtime/opal_progress.h"
#include "opal/util/show_help.h"

static gpucoll_window_t *window_of(const ompi_win_t *win)
{
    return mca_osc_gpucoll_module_of(win)->window;
}

static int check_window(ompi_win_t *win, const char *call)
{
    return mca_osc_gpucoll_owns(win)
               ? MPI_SUCCESS
               : mca_osc_gpucoll_refuse(win, call, MPI_ERR_UNSUPPORTED_OPERATION,
                                        "the window is a stock component's, and has no signals");
}

static int check_index(ompi_win_t *win, const char *call, int index)
{
    MCA_OSC_GPUCOLL_TRY(check_window(win, call));
    const int count = gpucoll_window_signal_count(window_of(win));

    return index >= 0 && index < count
               ? MPI_SUCCESS
               : mca_osc_gpucoll_refuse(win, call, MPI_ERR_ARG,
                                        "the window's counters are 0 to %d, not %d; "
                                        "MPIX_Win_set_num_notify makes more",
                                        count - 1, index);
}

static int check_data(ompi_win_t *win, const char *call, int count, const ompi_datatype_t *type)
{
    if (count < 0) {
        return mca_osc_gpucoll_refuse(win, call, MPI_ERR_COUNT, "a count is %d", count);
    }
    return type != NULL && type != MPI_DATATYPE_NULL && ompi_datatype_is_committed(type)
               ? MPI_SUCCESS
               : mca_osc_gpucoll_refuse(win, call, MPI_ERR_TYPE,
                                        "a datatype is null or not committed");
}

static int operate(const char *name, MPI_Win win, gpucoll_role_t origin,
                   mca_osc_gpucoll_call_t *call)
{
    const mca_osc_gpucoll_data_t *target = &call->data[GPUCOLL_TARGET];

    call->name = name;
    if (call->op == MPI_OP_NULL || call->op == MPI_NO_OP) {
        return mca_osc_gpucoll_refuse(win, name, MPI_ERR_OP, "the op is null or MPI_NO_OP");
    }
    if (origin != GPUCOLL_TARGET) {
        MCA_OSC_GPUCOLL_TRY(
            check_data(win, name, call->data[origin].count, call->data[origin].type));
        MCA_OSC_GPUCOLL_TRY(check_data(win, name, target->count, target->type));
    }
    MCA_OSC_GPUCOLL_TRY(check_index(win, name, call->index));
    MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_check_rank(win, name, call->rank));
    return call->rank == MPI_PROC_NULL ? MPI_SUCCESS : mca_osc_gpucoll_operate(win, call);
}

static int set_num(const char *call, MPI_Win win, int num)
{
    MCA_OSC_GPUCOLL_TRY(check_window(win, call));
    return mca_osc_gpucoll_conclude(win, call, gpucoll_window_count_signals(window_of(win), num));
}

static int read_value(const char *call, MPI_Win win, int index, bool resets, MPI_Count *value)
{
    MCA_OSC_GPUCOLL_TRY(check_index(win, call, index));
    if (value == NULL) {
        return mca_osc_gpucoll_refuse(win, call, MPI_ERR_ARG, "the place for the value is NULL");
    }
    MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_check(win, call));
    opal_progress();
    *value = (MPI_Count)gpucoll_window_read_signals(window_of(win), index, resets);
    return MPI_SUCCESS;
}

static int wait_on_host(ompi_win_t *win, const char *call, int rank, int count, int index)
{
    gpucoll_activity_t activity;

    mca_osc_gpucoll_begin(&activity, win, call, rank, 0);
    const gpucoll_status_t status =
        gpucoll_window_await_signals(window_of(win), rank, index, (uint64_t)count);

    gpucoll_activity_end(&activity, NULL, status != GPUCOLL_OK);
    return mca_osc_gpucoll_conclude(win, call, status);
}

static int wait_on_stream(ompi_win_t *win, const char *call, int n, const int ranks[],
                          const int counts[], int index)
{
    gpucoll_activity_t activity;

    mca_osc_gpucoll_begin(&activity, win, call,
                          n == 1 && ranks[0] >= 0 ? ranks[0] : GPUCOLL_NO_PEER, 0);
    const gpucoll_status_t status =
        gpucoll_window_enqueue_wait(window_of(win), ranks, counts, n, index);

    gpucoll_activity_end(&activity, NULL, status != GPUCOLL_OK);
    return mca_osc_gpucoll_conclude(win, call, status);
}

static int wait_for_signals(const char *call, MPI_Win win, int n, const int ranks[],
                            const int counts[], int index, bool enqueues)
{
    MCA_OSC_GPUCOLL_TRY(check_index(win, call, index));
    if (n < 0 || (n > 0 && (ranks == NULL || counts == NULL))) {
        return mca_osc_gpucoll_refuse(win, call, MPI_ERR_ARG, "n is negative, or an array is NULL");
    }
    for (int i = 0; i < n; i++) {
        MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_check_rank(win, call, ranks[i]));
        MCA_OSC_GPUCOLL_TRY(check_data(win, call, counts[i], MPI_BYTE));
    }
    MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_check(win, call));
    if (enqueues) {
        return wait_on_stream(win, call, n, ranks, counts, index);
    }
    for (int i = 0; i < n; i++) {
        if (ranks[i] != MPI_PROC_NULL) {
            MCA_OSC_GPUCOLL_TRY(wait_on_host(win, call, ranks[i], counts[i], index));
        }
    }
    return MPI_SUCCESS;
}

static int open_channels(const char *call, MPI_Win win)
{
    MCA_OSC_GPUCOLL_TRY(check_window(win, call));
    MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_conclude(win, call, gpucoll_channels_open(window_of(win))));
    if (gpucoll_channels_want_mps(window_of(win))) {
        MCA_COMMON_GPUCOLL_SHOW_HELP("no-mps", true);
    }
    return MPI_SUCCESS;
}

static int check_channel(ompi_win_t *win, const char *call, int rank, int index, bool has_places)
{
    MCA_OSC_GPUCOLL_TRY(check_index(win, call, index));
    MCA_OSC_GPUCOLL_TRY(mca_osc_gpucoll_check_rank(win, call, rank));
    if (rank == MPI_PROC_NULL) {
        return mca_osc_gpucoll_refuse(win, call, MPI_ERR_RANK, "no channel leads to MPI_PROC_NULL");
    }
    return has_places
               ? mca_osc_gpucoll_lock_if_due(win, call, rank)
               : mca_osc_gpucoll_refuse(win, call, MPI_ERR_ARG, "the place for a result is NULL");
}

static int get_memory_channel(const char *call, MPI_Win win, int rank, int index,
                              MPIX_Memory_channel *channel, int *mapped)
{
    MCA_OSC_GPUCOLL_TRY(check_channel(win, call, rank, index, channel != NULL && mapped != NULL));
    return mca_osc_gpucoll_conclude(
        win, call, gpucoll_memory_channel_get(window_of(win), rank, index, channel, mapped));
}

static int get_port_channel(const char *call, MPI_Win win, int rank, int index,
                            MPIX_Port_channel *channel)
{
    MCA_OSC_GPUCOLL_TRY(check_channel(win, call, rank, index, channel != NULL));
    return mca_osc_gpucoll_conclude(win, call,
                                    gpucoll_port_channel_get(window_of(win), rank, index, channel));
}

const gpucoll_notify_calls_t mca_osc_gpucoll_notify_calls = {
    operate,         set_num, read_value, wait_for_signals, open_channels, get_memory_channel,
    get_port_channel};
