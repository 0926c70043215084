/* gpucoll-info: what gpucoll finds on this node or in a file, and what it would choose. */
#include <dlfcn.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "contrib/tools/cluster.h"
#include "contrib/tools/parameters.h"
#include "contrib/tools/patterns.h"
#include "opal/mca/common/gpucoll/team/topology.h"
#include "opal/mca/common/gpucoll/team/tuning.h"

enum { MOST_RANKS = 1 << 16, MOST_NODES = 8192, TYPICAL_SMS = 132, TIMED_PLANS = 20 };

static const char usage[] =
    "usage: gpucoll-info [OPTION]... [COLLECTIVE BYTES]\n"
    "Prints the node's topology, its fast paths, who carries messages, the parameters and the\n"
    "cost model. With a collective of floats and its longest buffer (8, 64K, 16M, 1G), prints the\n"
    "choice for it.\n"
    "  --ranks N             which take the GPUs in turn (default: one for each GPU)\n"
    "  --nodes N             plan for so many nodes like this one, each with those ranks\n"
    "  --memory KIND         malloc (the default), vmm or pool\n"
    "  --topology FILE       plan for that node instead\n"
    "  --tuning FILE         plan with those constants instead\n"
    "  --save-topology FILE  write the topology to FILE, which must not exist\n"
    "  --version             print only gpucoll's version\n";

static struct {
    int ranks;
    int nodes;
    const char *memory;
    const char *topology_file;
    const char *tuning_file;
    const char *saved_file;
    gpucoll_pattern_t pattern;
    uint64_t bytes; /* 0: no collective was named */
} options = {.nodes = 1, .memory = "malloc"};

static gpucoll_topology_t topology;
static gpucoll_model_t model = GPUCOLL_DEFAULT_MODEL;
static parameters_t parameters = {.preferences = {.share_gpu = true}};
static gpucoll_fabric_t fabric;

#define die(...) (fprintf(stderr, "gpucoll-info: " __VA_ARGS__), fputc('\n', stderr), exit(2))

static uint64_t parse_bytes(const char *text)
{
    static const char units[] = "kKmMgG";
    char *rest;
    double bytes = strtod(text, &rest);
    const char *unit = *rest != '\0' ? strchr(units, *rest) : NULL;

    if (unit != NULL) {
        bytes = ldexp(bytes, 10 * (int)(1 + (unit - units) / 2));
        rest += 1 + (rest[1] == 'i');
    }
    if ((*rest != '\0' && strcasecmp(rest, "b") != 0) || !(bytes >= 1 && bytes <= 0x1p40)) {
        die("the size must be from 1 to 1024G, not %s", text);
    }
    return (uint64_t)bytes;
}

static gpucoll_pattern_t parse_collective(const char *text)
{
    const char *name = text + (strncasecmp(text, "MPI_", 4) == 0 ? 4 : 0);

    for (gpucoll_pattern_t pattern = 0; pattern < GPUCOLL_REDUCE_LOCAL; pattern++) {
        if (pattern_names[pattern] != NULL && strcasecmp(name, pattern_names[pattern]) == 0) {
            return pattern;
        }
    }
    die("%s is none of bcast, gather, scatter, allgather, alltoall, reduce, allreduce, "
        "reduce_scatter, scan, exscan",
        text);
}

static int parse_count(const char *option, const char *text, int most)
{
    char *rest;
    const long count = strtol(text, &rest, 10);

    if (*rest != '\0' || count < 1 || count > most) {
        die("%s takes 1 to %d, not %s", option, most, text);
    }
    return (int)count;
}

static void print_version(void)
{
    printf("gpucoll %d.%d.%d\n", GPUCOLL_VERSION_MAJOR, GPUCOLL_VERSION_MINOR,
           GPUCOLL_VERSION_PATCH);
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"ranks", required_argument, NULL, 'r'},
                                          {"nodes", required_argument, NULL, 'n'},
                                          {"memory", required_argument, NULL, 'm'},
                                          {"topology", required_argument, NULL, 't'},
                                          {"tuning", required_argument, NULL, 'u'},
                                          {"save-topology", required_argument, NULL, 's'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (option == 'h' || option == '?') {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? 0 : 2);
        }
        if (option == 'v') {
            print_version();
            exit(0);
        }
        options.ranks = option == 'r' ? parse_count("--ranks", optarg, MOST_RANKS) : options.ranks;
        options.nodes = option == 'n' ? parse_count("--nodes", optarg, MOST_NODES) : options.nodes;
        options.memory = option == 'm' ? optarg : options.memory;
        options.topology_file = option == 't' ? optarg : options.topology_file;
        options.tuning_file = option == 'u' ? optarg : options.tuning_file;
        options.saved_file = option == 's' ? optarg : options.saved_file;
    }
    if (strcmp(options.memory, "malloc") != 0 && strcmp(options.memory, "vmm") != 0 &&
        strcmp(options.memory, "pool") != 0) {
        die("--memory takes malloc, vmm or pool, not %s", options.memory);
    }
    if (argc == optind + 2) {
        options.pattern = parse_collective(argv[optind]);
        options.bytes = parse_bytes(argv[optind + 1]);
    } else if (argc != optind || options.nodes > 1) {
        die("expected a collective and a size, as in: allreduce 16M");
    }
}

/* The library leaves this to the program. */
static void start_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CUresult (*initialise)(unsigned flags);

    if (library != NULL && (*(void **)&initialise = dlsym(library, "cuInit")) != NULL) {
        initialise(0);
    }
}

static void load_files(void)
{
    const char *topology_file =
        options.topology_file != NULL ? options.topology_file : parameters.topology_file;
    const char *tuning_file =
        options.tuning_file != NULL ? options.tuning_file : parameters.tuning_file;

    if ((*tuning_file != '\0' && gpucoll_tuning_read(tuning_file, &model) != GPUCOLL_OK) ||
        (*topology_file != '\0' && gpucoll_topology_read(topology_file, &topology) != GPUCOLL_OK)) {
        die("%s", gpucoll_explanation());
    }
    if (*topology_file == '\0') {
        start_driver();
        gpucoll_topology_discover(&topology);
    }
}

static void save_topology(const char *path)
{
    FILE *file = fopen(path, "wx");

    if (file != NULL) {
        gpucoll_topology_write(file, &topology);
    }
    if (file == NULL || fclose(file) != 0) {
        die("cannot write %s: %s", path, strerror(errno));
    }
}

static const gpucoll_site_t *site_of(const void *unused, int rank)
{
    (void)unused;
    return &topology.gpus[rank % topology.gpu_count];
}

static void print_fast_path(const char *name, const char *why_not)
{
    printf("%-12s %s%s\n", name, why_not != NULL ? "off: " : "on",
           why_not != NULL ? why_not : ", if it passes its self-test at first use");
}

static void print_fabric(void)
{
#define NAME(name, text) text,
    static const char *const links[] = {GPUCOLL_LINKS(NAME)};
    static const char *const traffic[] = {"to the next", "to any", "to all"};

    printf("\n# Fast paths for %d ranks on %d GPUs\nring        ", options.ranks, fabric.gpus);
    for (int i = 0; i < options.ranks && i < GPUCOLL_MAX_FAN; i++) {
        printf(" %d", fabric.reordered ? fabric.rank_at[i] : i);
    }
    puts(options.ranks > GPUCOLL_MAX_FAN ? " ..." : "");
    for (int i = 0; i < GPUCOLL_TRAFFIC_KINDS; i++) {
        printf("%-12s %s x %.3g\n", traffic[i], links[fabric.ways[i].link], fabric.ways[i].width);
    }
    print_fast_path("ll128", fabric.no_lines);
    print_fast_path("nvls", fabric.no_multicast);
}

static void print_carriers(const mca_common_gpucoll_forecast_t *forecast)
{
    const char *stock = forecast->is_cuda_aware ? "Open MPI" : "nobody";

    printf("\n# Messages on GPU memory\nOpen MPI is %sCUDA-aware itself.\n",
           forecast->is_cuda_aware ? "" : "not ");
    if (forecast->why_off != NULL) {
        printf("gpucoll's layer is off: %s.\n", forecast->why_off);
    }
    printf("%-14s %s\n", "on a node", forecast->why_off == NULL ? "gpucoll" : stock);
    printf("%-14s %s\n", "between nodes",
           forecast->crosses_nodes     ? "gpucoll"
           : forecast->why_off == NULL ? "Open MPI"
                                       : stock);
}

static gpucoll_shape_t shape_of_the_call(gpucoll_member_t *members)
{
    const uint64_t bytes = pattern_block_bytes(options.pattern, options.ranks, options.bytes);
    const int sharers = (options.ranks + topology.gpu_count - 1) / topology.gpu_count;
    const gpucoll_reduction_t sum = {GPUCOLL_TYPE_FLOAT, GPUCOLL_OPERATOR_SUM, 0};

    for (int rank = 0; rank < options.ranks; rank++) {
        members[rank].gpu = rank % topology.gpu_count;
        for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
            const uint32_t count = pattern_blocks(options.pattern, options.ranks, rank, side);

            if (count > 0) {
                members[rank].sides[side] = (gpucoll_blocks_t){
                    .reach = strcmp(options.memory, "pool") == 0 ? GPUCOLL_REACH_OWN
                                                                 : GPUCOLL_REACH_MAPPED,
                    .count = count,
                    .bytes = bytes,
                    .stride = (int64_t)bytes,
                    .bindable = strcmp(options.memory, "vmm") == 0};
            }
        }
    }
    return (gpucoll_shape_t){
        .pattern = options.pattern,
        .size = options.ranks,
        .bytes = bytes,
        .sm_count = sharers < TYPICAL_SMS ? TYPICAL_SMS / sharers : 1,
        .has_mps = true,
        .reduction = gpucoll_pattern_reduces(options.pattern) ? sum : (gpucoll_reduction_t){0},
        .members = members,
        .fabric = &fabric,
        .model = &model,
        .preferences = &parameters.preferences};
}

static void print_choice(const char *label, const gpucoll_shape_t *shape,
                         const gpucoll_choice_t *choice)
{
    printf("%-12s %-12s", label, gpucoll_choice_name(choice));
    if (choice->algorithm != GPUCOLL_ALGORITHM_HOST) {
        printf(" %-8s %8d %8u %12.1f", gpucoll_protocol_name(choice->protocol), choice->channels,
               choice->chunk_bytes, gpucoll_plan_cost(shape, choice));
    }
    printf("%s%s\n", choice->unmet != NULL ? "  since " : "",
           choice->unmet != NULL ? choice->unmet : "");
}

static double microseconds_to_plan(const gpucoll_shape_t *shape)
{
    gpucoll_schedule_t schedule = {0};
    struct timespec start;
    struct timespec end;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int i = 0; i < TIMED_PLANS; i++) {
        const gpucoll_choice_t choice = gpucoll_plan_choose(shape);

        if (choice.algorithm != GPUCOLL_ALGORITHM_HOST) {
            gpucoll_plan_schedule(shape, &choice, 0, 0, &schedule);
        }
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    gpucoll_schedule_destroy(&schedule);
    return (1e6 * (double)(end.tv_sec - start.tv_sec) +
            1e-3 * (double)(end.tv_nsec - start.tv_nsec)) /
           TIMED_PLANS;
}

static void print_choices(void)
{
    gpucoll_member_t *members = calloc((size_t)options.ranks, sizeof *members);

    if (members == NULL) {
        die("out of memory");
    }
    const gpucoll_shape_t shape = shape_of_the_call(members);
    gpucoll_choice_t choice = gpucoll_plan_choose(&shape);
    const double planning = microseconds_to_plan(&shape);

    printf("\n# %s of %lu bytes in %s memory\n%-12s %-12s %-8s %8s %8s %12s\n",
           pattern_names[options.pattern], options.bytes, options.memory, "", "algorithm",
           "protocol", "channels", "chunk", "modelled us");
    print_choice("chosen", &shape, &choice);
    for (gpucoll_algorithm_t forced = GPUCOLL_ALGORITHM_DIRECT; forced < GPUCOLL_ALGORITHM_HOST;
         forced++) {
        parameters.preferences.algorithm = (int)forced;
        choice = gpucoll_plan_choose(&shape);
        if (choice.algorithm == forced) {
            print_choice("if forced", &shape, &choice);
        }
    }
    printf("Planning it takes %.1f us.\n", planning);
    free(members);
}

static void print_plan_across_nodes(void)
{
    const cluster_t cluster = {options.nodes, options.ranks,
                               parameters.preferences.share_gpu ? fabric.gpus : options.ranks,
                               &model, parameters.preferences};

    if (options.ranks > GPUCOLL_MAX_FAN) {
        die("with --nodes, --ranks takes 1 to %d", GPUCOLL_MAX_FAN);
    }
    if (!cluster_print_plan(&cluster, options.pattern, options.bytes)) {
        puts("No fragment holds a part of every rank's block, so it is staged.");
    }
}

int main(int argc, char **argv)
{
    char *listing = NULL;
    size_t length;
    FILE *stream = open_memstream(&listing, &length);

    parse_options(argc, argv);
    if (stream == NULL) {
        die("out of memory");
    }
    if (!parameters_read(&parameters, stream)) {
        fputs("Open MPI does not find gpucoll; see docs/install.md.\n", stream);
    }
    fclose(stream);
    load_files();
    if (options.saved_file != NULL) {
        save_topology(options.saved_file);
    }
    print_version();
    puts("\n# Topology");
    gpucoll_topology_write(stdout, &topology);
    if (topology.gpu_count > 0) {
        options.ranks = options.ranks > 0 ? options.ranks : topology.gpu_count;
        gpucoll_fabric_weave(&fabric, options.ranks, site_of, NULL);
        print_fabric();
    } else if (options.bytes > 0) {
        die("there is no GPU to plan for; name another node's file with --topology");
    } else {
        puts("\n# Fast paths\nAll are off: there is no GPU.");
    }
    if (options.nodes > 1) {
        print_plan_across_nodes();
    } else if (options.bytes > 0) {
        print_choices();
    } else {
        print_carriers(&parameters.forecast);
        printf("\n# Parameters\n%s\n# Cost model\n", listing);
        gpucoll_tuning_write(stdout, &model, "the tuning file");
    }
    free(listing);
    return 0;
}
