/* Open MPI's own packing stops at whole elements, and flattening a host type would be slow. */
#include "ompi/mca/pml/gpucoll/pml_gpucoll.h"

#include <sys/param.h>

#include "opal/datatype/opal_convertor.h"

enum { PIECES_AT_A_TIME = 8 };

void mca_pml_gpucoll_copy_gapped_head(const mca_pml_gpucoll_arguments_t *arguments, void *head,
                                      size_t bytes, bool to_head)
{
    opal_convertor_t convertor;

    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &arguments->type->super,
                                             arguments->count, arguments->buffer, 0, &convertor);
    for (size_t done = 0; done < bytes;) {
        struct iovec pieces[PIECES_AT_A_TIME];
        uint32_t count = PIECES_AT_A_TIME;

        opal_convertor_raw(&convertor, pieces, &count, &(size_t){0});
        for (uint32_t i = 0; i < count && done < bytes; i++) {
            const size_t length = MIN(pieces[i].iov_len, bytes - done);
            char *copy = (char *)head + done;

            memcpy(to_head ? copy : pieces[i].iov_base, to_head ? pieces[i].iov_base : copy,
                   length);
            done += length;
        }
    }
    OBJ_DESTRUCT(&convertor);
}
