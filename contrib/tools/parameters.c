#include "contrib/tools/parameters.h"

#include <mpi.h>
#include <string.h>

#define PREFIX "coll_gpucoll_"

typedef union value {
    int number;
    char text[PARAMETER_BYTES];
} value_t;

static void keep(parameters_t *parameters, const char *name, const value_t *value)
{
    gpucoll_preferences_t *preferences = &parameters->preferences;

#define KEEP(field, statement)                                                                     \
    if (strcmp(name, PREFIX #field) == 0) {                                                        \
        statement;                                                                                 \
    }
#define KEEP_NUMBER(field) KEEP(field, preferences->field = value->number)
#define KEEP_TEXT(field) KEEP(field, memcpy(parameters->field, value->text, PARAMETER_BYTES))
    KEEP_NUMBER(algorithm)
    KEEP_NUMBER(protocol)
    KEEP_NUMBER(channels)
    KEEP_NUMBER(share_gpu)
    KEEP_NUMBER(reproducible)
    KEEP_TEXT(tuning_file)
    KEEP_TEXT(topology_file)
}

static void name_number(value_t *value, MPI_T_enum choices)
{
    const int number = value->number;
    int item;

    for (int i = 0;
         choices != MPI_T_ENUM_NULL && MPI_T_enum_get_item(choices, i, &item, value->text,
                                                           &(int){PARAMETER_BYTES}) == MPI_SUCCESS;
         i++) {
        if (item == number) {
            return;
        }
    }
    snprintf(value->text, PARAMETER_BYTES, "%d", number);
}

static bool is_listed(const char *name)
{
    return (strstr(name, PREFIX) == name || strstr(name, "pml_gpucoll_") == name) &&
           strstr(name, "_version") == NULL;
}

static bool read_one(parameters_t *parameters, int index, FILE *listing)
{
    char name[128];
    char description[256];
    value_t value = {.text = ""};
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    MPI_T_enum choices;
    int count;

    if (MPI_T_cvar_get_info(index, name, &(int){sizeof name}, &(int){0}, &type, &choices,
                            description, &(int){sizeof description}, &(int){0},
                            &(int){0}) != MPI_SUCCESS ||
        !is_listed(name) || MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) != MPI_SUCCESS) {
        return false;
    }
    MPI_T_cvar_read(handle, &value);
    MPI_T_cvar_handle_free(&handle);
    keep(parameters, name, &value);
    if (count == 1) {
        name_number(&value, choices);
    }
    fprintf(listing, "%s = %s\n    %s\n", name, value.text, description);
    return true;
}

bool parameters_read(parameters_t *parameters, FILE *listing)
{
    bool found = false;
    int count = 0;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    MPI_T_cvar_get_num(&count);
    for (int i = 0; i < count; i++) {
        found |= read_one(parameters, i, listing);
    }
    parameters->forecast = mca_common_gpucoll_forecast();
    MPI_T_finalize();
    return found;
}
