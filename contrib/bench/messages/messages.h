/* The benchmark of sends and receives. It is a plain MPI program, so any Open MPI can run it. */
#ifndef BENCH_MESSAGES_H
#define BENCH_MESSAGES_H

#include "contrib/bench/arguments.h"
#include "contrib/bench/memory.h"

// clang-format off
#define PARTS(X) X(HALO, "halo") X(PINGPONG, "pingpong") X(HOST, "host") X(PENDING, "pending")
#define FORMS(X) X(PACKED, "packed") X(SUBARRAY, "subarray") X(PERSISTENT, "persistent")
#define CONTENDERS(X)                                                                              \
    X(BY_MPI, "mpi") X(BY_NCCL, "nccl") X(STAGED, "staged") X(ALLTOALLV, "alltoallv")              \
    X(FLOOR, "floor")
// clang-format on
#define ENUMERATOR(name, text) name,

typedef enum { PARTS(ENUMERATOR) } part_t;
typedef enum { FORMS(ENUMERATOR) } form_t;
typedef enum { CONTENDERS(ENUMERATOR) } contender_t;

/* options.c */

typedef struct list {
    int values[BENCH_MOST_SIZES];
    int count;
} list_t;

typedef struct memory {
    const char *name;
    bench_memory_t kind;
} memory_t;

typedef struct options {
    unsigned parts; /* these three are sets */
    unsigned forms;
    unsigned contenders;
    memory_t memories[BENCH_MEMORY_COUNT];
    int memory_count;
    list_t blocks;
    list_t sizes;
    list_t counts;
    int burst;
    int warm_up;
    int milliseconds;
    const char *csv_path;
} options_t;

extern options_t options;
extern const char *const part_names[];
extern const char *const form_names[];
extern const char *const contender_names[];

void parse_options(int argc, char **argv);

/* measure.c */

/* What the rows of one comparison share. */
typedef struct setting {
    const char *part;
    const char *memory;
    int size;
    const char *unit;
    double scale; /* from a step's seconds to the unit */
} setting_t;

/* One way to do what a setting asks. Every rank calls each function. */
typedef struct way {
    const char *form;
    contender_t contender;
    void (*step)(void);
    void (*fill)(unsigned salt);     /* new data, unlike what the receive buffers hold */
    bool (*is_right)(unsigned salt); /* on this rank, after the next step */
} way_t;

void open_rows(void);
/* Collective. Prints the highest of the ranks' medians, and of their 99th percentiles. */
void print_row(const setting_t *setting, const way_t *way, double *samples, int count, bool right);
/* Whether every result was right. */
bool close_rows(void);

/* Collective. Makes one step on new data, and gives its time if `seconds` is not NULL. */
bool step_is_right(const way_t *way, double *seconds);
/* Collective. Checks and times the ways of the chosen contenders, and prints their rows. */
void compare(const setting_t *setting, const way_t *ways, int count);

/* data.c */

typedef struct buffers {
    bench_allocation_t send;
    bench_allocation_t receive;
} buffers_t;

void *allocate_on_host(size_t bytes);
buffers_t allocate_buffers(bench_memory_t kind, size_t bytes);
void free_buffers(const buffers_t *buffers);
/* Puts this rank's pattern in the one, and wipes the other. */
void fill_buffers(const buffers_t *buffers, size_t bytes, unsigned salt);
void copy_and_sync(CUdeviceptr to, CUdeviceptr from, size_t bytes);
/* Whether `buffer` holds what bench_fill gave `rank`. */
bool holds_data_of(int rank, CUdeviceptr buffer, size_t bytes, unsigned salt);

/* The parts. The last two keep ranks 0 and 1 busy, and the others waiting. */

void run_host(const char *part);
void run_halos(void);
void run_pingpongs(void);
void run_pending(void);

#endif
