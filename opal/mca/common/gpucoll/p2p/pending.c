#include "opal/mca/common/gpucoll/p2p/pending.h"

gpucoll_p2p_pending_t gpucoll_p2p_pending = {
    .lock = PTHREAD_MUTEX_INITIALIZER, .all = TAILQ_HEAD_INITIALIZER(gpucoll_p2p_pending.all)};
