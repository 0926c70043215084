/* What gpucoll's components need of Open MPI, in the engine's terms. */
#ifndef MCA_COMMON_GPUCOLL_H
#define MCA_COMMON_GPUCOLL_H

#include "ompi/mca/common/gpucoll/common_gpucoll_compat.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/op/op.h"
#include "ompi/win/win.h"
#include "opal/mca/base/base.h"

#include "opal/mca/common/gpucoll/coll/engine.h"

#define MCA_COMMON_GPUCOLL_HELP "help-mpi-common-gpucoll.txt"

/* Where several threads may be at work: OPAL's parser of the help file crashes under two. */
#define MCA_COMMON_GPUCOLL_SHOW_HELP(...)                                                          \
    (flockfile(stderr), opal_show_help(MCA_COMMON_GPUCOLL_HELP, __VA_ARGS__), funlockfile(stderr))

/* As OBJ_NEW but zeroed, for an object without which a rank cannot take part in a call. */
static inline void *mca_common_gpucoll_new(opal_class_t *type)
{
    opal_object_t *object = gpucoll_vital_calloc(1, type->cls_sizeof);

    OBJ_CONSTRUCT_INTERNAL(object, type);
    return object;
}

/* Parameters. */

typedef struct mca_common_gpucoll_limits {
    const mca_base_var_enum_value_t *choices;
    int least; /* of a number, unless `most` is 0; one out of range gives way to the default */
    int most;
    mca_base_var_scope_t scope; /* if given, MPI_T may set it */
} mca_common_gpucoll_limits_t;

typedef struct mca_common_gpucoll_parameter {
    const char *name; /* NULL ends a list */
    mca_base_var_type_t type;
    void *storage;                             /* holds the default until it is registered */
    const mca_common_gpucoll_limits_t *limits; /* may be NULL */
    const char *description;
} mca_common_gpucoll_parameter_t;

/* What both components do in their functions of these names. */

/* `behind` is the storage of the parameter that names the stock components. */
int mca_common_gpucoll_register(const mca_base_component_t *component,
                                mca_base_framework_t *framework,
                                const mca_common_gpucoll_parameter_t *parameters,
                                char *const *behind);
void mca_common_gpucoll_open(bool reports);
/* Only after opening. */
void mca_common_gpucoll_close(void);

/*
 * A component's init function. It makes Open MPI's predefined ops give, on host memory, the answers
 * that the kernels give: Open MPI 5 fills the ops' tables only after components have opened, and
 * anew for each start. A second call changes nothing. Nothing has to be undone, since Open MPI
 * clears the tables itself and a component is never unloaded.
 */
int mca_common_gpucoll_fix_host_ops(bool progress_threads, bool mpi_threads);

/* The steps of registering. */

/* Those of the framework's gpucoll component, and the ones that all share. */
void mca_common_gpucoll_register_parameters(const char *framework,
                                            const mca_common_gpucoll_parameter_t *own);

/* Whether this Open MPI is the one built against. If not it says so, and nothing else is safe. */
bool mca_common_gpucoll_check_open_mpi(void);
/*
 * Makes `--mca <framework> gpucoll` mean gpucoll in front of the stock components: those that the
 * selection `behind` names, or if it is empty those that the parameter files allow.
 */
void mca_common_gpucoll_widen_selection(mca_base_framework_t *framework, const char *behind);
/* MPI_T's variables for the component's paths. */
void mca_common_gpucoll_register_variables(const mca_base_component_t *component);

/* Messages. */

static inline gpucoll_object_t mca_common_gpucoll_comm_object(const ompi_communicator_t *comm)
{
    const int handle = comm->c_f_to_c_index;
    const char *name = comm->c_name;

    /* MPI_COMM_SELF has none in a program that only starts sessions. */
    return (gpucoll_object_t){name != NULL ? name : "", handle, false};
}

static inline gpucoll_object_t mca_common_gpucoll_win_object(const ompi_win_t *win)
{
    return (gpucoll_object_t){win->w_name, win->w_f_to_c_index, true};
}

/* Shows what went wrong, if anything did, and returns the MPI error class. */
int mca_common_gpucoll_conclude(const gpucoll_result_t *result, const char *operation,
                                ompi_communicator_t *comm);

/* Shows a failure with the latest explanation and its remedy, and returns its class. */
int mca_common_gpucoll_show(gpucoll_status_t status, const char *operation,
                            gpucoll_object_t object);
int mca_common_gpucoll_class_of(gpucoll_status_t status);
/* These print on this rank's own stderr, so that it is there even if the rank aborts next. */
void mca_common_gpucoll_print(const char *text);
void mca_common_gpucoll_print_failure(const char *operation, gpucoll_object_t object,
                                      const char *cause, const char *remedy);

/* Membership. */

/* From a component's open function: tells the job what this process is. */
int mca_common_gpucoll_publish(const gpucoll_settings_t *settings, int priority, uint64_t messages);
/* What that process has published of its `messages`, or 0. It is near if it shares our node. */
uint64_t mca_common_gpucoll_messages_of(ompi_group_t *group, int rank, bool *is_near,
                                        gpucoll_process_t *process);
void mca_common_gpucoll_forget_peers(void);
/* Alike on a node's processes. Open MPI's locality flags can differ between a pair's two sides. */
uint64_t mca_common_gpucoll_own_node(void);

/* These two are the team's callbacks, on the out-of-band context below. */
gpucoll_process_t mca_common_gpucoll_process_of(void *oob_context, int rank);
uint64_t mca_common_gpucoll_node_key(void *oob_context, int rank);

/* Fills in who is in the team. False if the communicator can be left to the stock components. */
bool mca_common_gpucoll_describe_team(ompi_communicator_t *comm, gpucoll_team_params_t *params,
                                      bool reproducible);

/* How a team's ranks talk. */

/* Point-to-point tags that Open MPI leaves unused, and that no wildcard matches. */
enum {
    MCA_COMMON_GPUCOLL_TAG_ABORT_MESSAGE = -2,
    MCA_COMMON_GPUCOLL_TAG_BLOCKING = -3,
    MCA_COMMON_GPUCOLL_TAG_NONBLOCKING = -4,
};

/* Carries a team's messages. */
typedef struct mca_common_gpucoll_oob_context {
    ompi_communicator_t *comm;
    ompi_communicator_t *local; /* an intercommunicator forgets it when freed */
    int tag;
    int backward_tag;
    /* Between two groups: a call's root, as the call names it, can stand for its whole group. */
    bool root_alone;
    int root;
    int phase; /* between two groups: within each, across, and within again */
    gpucoll_maximum_t maximum;
} mca_common_gpucoll_oob_context_t;

extern const gpucoll_oob_t mca_common_gpucoll_oob;

/* Lets a described team talk by messages with that tag. The context must outlive the team. */
void mca_common_gpucoll_connect_team(ompi_communicator_t *comm, int tag,
                                     mca_common_gpucoll_oob_context_t *oob_context,
                                     gpucoll_team_params_t *params);
/* For gpucoll_team_open: its ranks talk by blocking collectives on that intracommunicator. */
gpucoll_team_params_t mca_common_gpucoll_blocking_team(ompi_communicator_t *comm);

/* Requests. */

/* As OMPI_REQUEST_INIT, for one that cannot be cancelled, nor freed until it is complete. */
void mca_common_gpucoll_request_init(ompi_request_t *request, ompi_request_type_t type,
                                     bool is_persistent);

/* Datatypes and ops. */

/* The layout is flattened once, and lives as long as the datatype. */
int mca_common_gpucoll_block(const void *buffer, uint64_t count, ompi_datatype_t *datatype,
                             gpucoll_block_t *block);
void mca_common_gpucoll_forget_layouts(void);

/* For a block without which a rank cannot take part in a call. */
static inline void mca_common_gpucoll_vital_block(const void *buffer, uint64_t count,
                                                  ompi_datatype_t *datatype, gpucoll_block_t *block)
{
    while (mca_common_gpucoll_block(buffer, count, datatype, block) != MPI_SUCCESS) {
        gpucoll_reserve_spend();
    }
}

gpucoll_reduction_t mca_common_gpucoll_reduction(ompi_op_t *op, ompi_datatype_t *datatype);

#endif
