/* Preloaded by fake-node: Open MPI 5 tells nodes apart by their host names. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((visibility("default"))) int gethostname(char *name, size_t len)
{
    snprintf(name, len, "%s", getenv("FAKE_HOSTNAME"));
    return 0;
}
