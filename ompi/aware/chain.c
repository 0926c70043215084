#include "ompi/aware/chain.h"

#include <dlfcn.h>

#include "opal/mca/common/gpucoll/memory/reserve.h"

static void *library_of(void *function)
{
    Dl_info info;

    return dladdr(function, &info) != 0 ? info.dli_fbase : NULL;
}

void gpucoll_aware_link_resolve(gpucoll_aware_link_t *link)
{
    void *next = dlsym(RTLD_NEXT, link->name);
    void *plain = dlsym(RTLD_NEXT, link->name + 1);

    if (next == NULL) {
        gpucoll_explain("no library after libgpucoll-aware has %s; link it before libmpi",
                        link->name);
        gpucoll_give_up();
    }
    link->tool = plain != next && library_of(plain) != library_of(next) ? plain : NULL;
    link->next = next;
}
