#include "test/windows/windows.h"

MPI_Info info_of(const char *keys)
{
    char text[256];
    char *rest = NULL;
    MPI_Info info;

    MPI_Info_create(&info);
    snprintf(text, sizeof text, "%s", keys != NULL ? keys : "");
    for (const char *key = strtok_r(text, "=", &rest); key != NULL;
         key = strtok_r(NULL, "=", &rest)) {
        MPI_Info_set(info, key, strtok_r(NULL, " ", &rest));
    }
    return info;
}

window_t window_create(flavor_t flavor, kind_t kind, size_t bytes, const char *keys)
{
    window_t window = {.flavor = flavor, .starts = calloc((size_t)size, sizeof(MPI_Aint))};
    MPI_Info info = info_of(keys);

    if (flavor == ALLOCATED) {
        window.memory = (buffer_t){.bytes = bytes, .kind = kind};
        MPI_Info_set(info, "gpucoll_memory", kind == HOST ? "host" : "device");
        MPI_Win_allocate((MPI_Aint)bytes, 1, info, MPI_COMM_WORLD, &window.memory.data,
                         &window.handle);
    } else if (flavor == CREATED) {
        window.memory = buffer_create(kind, bytes, 0);
        MPI_Win_create(window.memory.data, (MPI_Aint)bytes, 1, info, MPI_COMM_WORLD,
                       &window.handle);
    } else {
        window.memory = buffer_create(kind, bytes, 0);
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window.handle);
        MPI_Win_attach(window.handle, window.memory.data, (MPI_Aint)bytes);
        MPI_Allgather(&window.memory.data, 1, MPI_AINT, window.starts, 1, MPI_AINT, MPI_COMM_WORLD);
    }
    MPI_Info_free(&info);
    return window;
}

void copy_bytes(void *to, const void *from, size_t bytes)
{
    if (context == NULL) {
        memcpy(to, from, bytes);
    } else if (bytes > 0) {
        CUDA(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, bytes));
        CUDA(cuStreamSynchronize(CU_STREAM_LEGACY));
    }
}

void window_write(const window_t *window, const void *contents)
{
    copy_bytes(window->memory.data, contents, window->memory.bytes);
    MPI_Barrier(MPI_COMM_WORLD);
}

void window_expect(const window_t *window, const void *contents)
{
    if (window->flavor != ALLOCATED) {
        buffer_expect(&window->memory, contents);
        return;
    }
    char *found = malloc(window->memory.bytes + 1);

    copy_bytes(found, window->memory.data, window->memory.bytes);
    CHECK(memcmp(found, contents, window->memory.bytes) == 0);
    free(found);
}

void window_destroy(window_t *window)
{
    if (window->flavor == ATTACHED) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_detach(window->handle, window->memory.data);
    }
    MPI_Win_free(&window->handle);
    if (window->flavor != ALLOCATED) {
        buffer_destroy(&window->memory);
    }
    free(window->starts);
}

void *random_bytes(uint64_t *state, size_t bytes)
{
    uint64_t *words = malloc(bytes + sizeof *words);

    for (size_t i = 0; i <= bytes / sizeof *words; i++) {
        words[i] = draw(state);
    }
    return words;
}

MPI_Group group_of(const int *ranks, int count)
{
    MPI_Group world;
    MPI_Group group;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &group);
    MPI_Group_free(&world);
    return group;
}
