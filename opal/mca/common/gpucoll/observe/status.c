#include "opal/mca/common/gpucoll/observe/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char explanation[GPUCOLL_MESSAGE_BYTES];

void gpucoll_explain(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(explanation, sizeof explanation, format, arguments);
    va_end(arguments);
}

const char *gpucoll_explanation(void)
{
    return explanation;
}
