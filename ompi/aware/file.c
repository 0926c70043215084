/*
 * MPI-IO's data calls. A rank whose buffer cannot be staged makes the call with no elements, so
 * that nobody waits for it in a collective one, and gets its error when that completes.
 */
#include "ompi/aware/aware.h"

#include <pthread.h>
#include <sys/queue.h>

/* A split collective between its two calls. A file has at most one. */
typedef struct split {
    LIST_ENTRY(split) link;
    gpucoll_aware_staging_t *staging;
    void *address; /* that Open MPI was given */
} split_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, split) splits;
static atomic_int split_count;

static gpucoll_aware_staging_t *stage(const char *name, MPI_File file, gpucoll_aware_data_t *data,
                                      bool reads)
{
    const gpucoll_aware_call_t call = {name, reads ? "file_read" : "file_write", .file = file};

    return ompi_file_invalid(file) ? NULL : gpucoll_aware_stage(&call, data, reads);
}

static int begin_split(gpucoll_aware_staging_t *staging, int error, void *address)
{
    if (staging == NULL || error != MPI_SUCCESS) {
        return gpucoll_aware_finish(staging, error);
    }
    split_t *split = gpucoll_vital_malloc(sizeof *split);

    *split = (split_t){.staging = staging, .address = address};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&splits, split, link);
    split_count++;
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

/* If the file's split collective is staged, takes its staging and changes the address. */
static gpucoll_aware_staging_t *end_split(MPI_File file, void **address)
{
    gpucoll_aware_staging_t *staging = NULL;
    split_t *split;

    if (split_count == 0) {
        return NULL;
    }
    pthread_mutex_lock(&lock);
    LIST_FOREACH (split, &splits, link) {
        if (split->staging->call.file == file) {
            staging = split->staging;
            *address = split->address;
            LIST_REMOVE(split, link);
            split_count--;
            free(split);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return staging;
}

/* Where a call starts: at a file pointer, or at an offset that comes before the buffer. */
#define POINTER(text)
#define OFFSET(text) text,

/* A call's form: what follows its datatype, and how it ends. */
#define BLOCKING(type) type, status
#define BLOCKING_PARAMETERS(type) type, MPI_Status *status
#define BLOCKING_END(error) gpucoll_aware_finish(staging, error)
#define NONBLOCKING(type) type, request
#define NONBLOCKING_PARAMETERS(type) type, MPI_Request *request
#define NONBLOCKING_END(error) gpucoll_aware_finish_later(staging, error, request)
#define SPLIT(type) type
#define SPLIT_PARAMETERS(type) type
#define SPLIT_END(error) begin_split(staging, error, data.address)

#define WRAP(name, start, form, buffer_t, reads)                                                   \
    GPUCOLL_AWARE_WRAP(name,                                                                       \
                       (MPI_File file, start(MPI_Offset offset) buffer_t buffer, int count,        \
                        form##_PARAMETERS(MPI_Datatype type)),                                     \
                       (file, start(offset) buffer, count, form(type)))                            \
    {                                                                                              \
        gpucoll_aware_data_t data = {(void *)buffer, count, type};                                 \
        gpucoll_aware_staging_t *staging = stage("MPI_" #name, file, &data, reads);                \
        const int error = GPUCOLL_AWARE_NEXT(name)(file, start(offset) data.address,               \
                                                   (int)data.count, form(data.type));              \
                                                                                                   \
        return form##_END(error);                                                                  \
    }

#define WRAP_SPLIT(name, start, buffer_t, reads)                                                   \
    WRAP(name##_begin, start, SPLIT, buffer_t, reads)                                              \
    GPUCOLL_AWARE_WRAP(name##_end, (MPI_File file, buffer_t buffer, MPI_Status * status),          \
                       (file, buffer, status))                                                     \
    {                                                                                              \
        void *address = (void *)buffer;                                                            \
        gpucoll_aware_staging_t *staging = end_split(file, &address);                              \
                                                                                                   \
        return gpucoll_aware_finish(staging,                                                       \
                                    GPUCOLL_AWARE_NEXT(name##_end)(file, address, status));        \
    }

#define WRAP_ALL(verb, ...)                                                                        \
    WRAP(File_##verb, POINTER, BLOCKING, __VA_ARGS__)                                              \
    WRAP(File_##verb##_all, POINTER, BLOCKING, __VA_ARGS__)                                        \
    WRAP(File_##verb##_at, OFFSET, BLOCKING, __VA_ARGS__)                                          \
    WRAP(File_##verb##_at_all, OFFSET, BLOCKING, __VA_ARGS__)                                      \
    WRAP(File_##verb##_shared, POINTER, BLOCKING, __VA_ARGS__)                                     \
    WRAP(File_##verb##_ordered, POINTER, BLOCKING, __VA_ARGS__)                                    \
    WRAP(File_i##verb, POINTER, NONBLOCKING, __VA_ARGS__)                                          \
    WRAP(File_i##verb##_all, POINTER, NONBLOCKING, __VA_ARGS__)                                    \
    WRAP(File_i##verb##_at, OFFSET, NONBLOCKING, __VA_ARGS__)                                      \
    WRAP(File_i##verb##_at_all, OFFSET, NONBLOCKING, __VA_ARGS__)                                  \
    WRAP(File_i##verb##_shared, POINTER, NONBLOCKING, __VA_ARGS__)                                 \
    WRAP_SPLIT(File_##verb##_all, POINTER, __VA_ARGS__)                                            \
    WRAP_SPLIT(File_##verb##_at_all, OFFSET, __VA_ARGS__)                                          \
    WRAP_SPLIT(File_##verb##_ordered, POINTER, __VA_ARGS__)

WRAP_ALL(read, void *, true)
WRAP_ALL(write, const void *, false)
