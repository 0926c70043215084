/* Fits the cost model to trials: one constant at a time, by ever smaller factors. */
#include "contrib/tools/trials.h"

#include <math.h>

enum { SWEEPS = 60, SWEEPS_FOR_A_FACTOR = 12 };

/* Holds a constant that the trials say little about near where it was, and bounds the others. */
static const double inertia = 0.01;
static const double farthest = 100;

static double squared_error(const gpucoll_model_t *model, const trial_t *trials, int count)
{
    double sum = 0;

    for (const trial_t *trial = trials; trial < trials + count; trial++) {
        gpucoll_shape_t shape = trial->shape;

        shape.fabric = &trial->fabric;
        shape.model = model;
        shape.preferences = &trial->preferences;
        sum += pow(log(gpucoll_plan_cost(&shape, &trial->choice) / trial->microseconds), 2);
    }
    return sum;
}

double fit_error(const gpucoll_model_t *model, const trial_t *trials, int count)
{
    return exp(sqrt(squared_error(model, trials, count) / count));
}

static double penalty(const gpucoll_model_t *model, const gpucoll_model_t *start, int constant,
                      const trial_t *trials, int count)
{
    const double distance = log(model->values[constant] / start->values[constant]);

    /* A link's rate is what Simple gets of it. */
    return fabs(distance) > log(constant == gpucoll_simple_link_share ? 1 : farthest)
               ? INFINITY
               : squared_error(model, trials, count) + inertia * distance * distance;
}

void fit_model(gpucoll_model_t *model, const trial_t *trials, int count)
{
    const gpucoll_model_t start = *model;
    double factor = 1.4;

    for (int sweep = 1; sweep <= SWEEPS; sweep++) {
        for (int i = 0; i < 2 * GPUCOLL_CONSTANT_COUNT; i++) {
            gpucoll_model_t changed = *model;

            changed.values[i / 2] *= i % 2 == 0 ? factor : 1 / factor;
            if (penalty(&changed, &start, i / 2, trials, count) <
                penalty(model, &start, i / 2, trials, count)) {
                *model = changed;
            }
        }
        factor = sweep % SWEEPS_FOR_A_FACTOR == 0 ? sqrt(factor) : factor;
    }
}
