#include "opal/mca/common/gpucoll/team/tuning.h"

#include <stdbool.h>
#include <string.h>

#include "opal/mca/common/gpucoll/team/text_file.h"

#define FORMAT "gpucoll-tuning"
enum { VERSION = 1 };

/* Within these, no cost overflows. */
static const double smallest = 1e-6;
static const double largest = 1e9;

static const struct {
    const char *name;
    double value;
    const char *source;
} constants[] = {
#define ROW(name, value, source) {#name, value, source},
    GPUCOLL_CONSTANTS(ROW)};

typedef struct reading {
    gpucoll_model_t model;
    bool seen[GPUCOLL_CONSTANT_COUNT];
} reading_t;

static gpucoll_status_t read_constant(void *state, char *const *words)
{
    reading_t *reading = state;
    int i = 0;

    while (i < GPUCOLL_CONSTANT_COUNT && strcmp(words[0], constants[i].name) != 0) {
        i++;
    }
    if (i == GPUCOLL_CONSTANT_COUNT) {
        return gpucoll_fail_file("no constant is named \"%.30s\"; gpucoll-info lists them",
                                 words[0]);
    }
    if (reading->seen[i]) {
        return gpucoll_fail_file("%s is given twice", words[0]);
    }
    reading->seen[i] = true;
    GPUCOLL_TRY(gpucoll_text_file_number(words[1], words[0], &reading->model.values[i]));
    if (reading->model.values[i] < smallest || reading->model.values[i] > largest) {
        return gpucoll_fail_file("%s is %.30s, but must be from %g to %g", words[0], words[1],
                                 smallest, largest);
    }
    return words[2] == NULL ? GPUCOLL_OK
                            : gpucoll_fail_file("\"%.30s\" follows the number", words[2]);
}

gpucoll_status_t gpucoll_tuning_read(const char *path, gpucoll_model_t *model)
{
    reading_t reading = {.model = *model};

    GPUCOLL_TRY(gpucoll_text_file_read(path, FORMAT, VERSION, read_constant, &reading));
    *model = reading.model;
    return GPUCOLL_OK;
}

void gpucoll_tuning_write(FILE *file, const gpucoll_model_t *model, const char *source)
{
    fprintf(file, FORMAT " %d\n", VERSION);
    for (int i = 0; i < GPUCOLL_CONSTANT_COUNT; i++) {
        fprintf(file, "%-21s %-8.4g # %s\n", constants[i].name, model->values[i],
                model->values[i] == constants[i].value ? constants[i].source : source);
    }
}
