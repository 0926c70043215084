#include "contrib/bench/csv.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "contrib/bench/bench.h"

static FILE *csv;

void bench_csv_open(const char *path, const char *header)
{
    if (bench.rank != 0 || path == NULL) {
        return;
    }
    csv = fopen(path, "wx");
    if (csv == NULL) {
        bench_fail("cannot create %s: %s", path, strerror(errno));
    }
    fputs(header, csv);
}

void bench_csv_print(const char *format, ...)
{
    va_list arguments;

    if (csv != NULL) {
        va_start(arguments, format);
        vfprintf(csv, format, arguments);
        va_end(arguments);
        fflush(csv); /* a peer may crash later */
    }
}

void bench_csv_close(void)
{
    if (csv != NULL && fclose(csv) != 0) {
        bench_fail("cannot write the CSV file: %s", strerror(errno));
    }
    csv = NULL;
}
