/* What only the ucx component does. */
#include "test/transport/pair.h"

#include <sched.h>

enum { QUEUE_LENGTH = 64 };
enum { PUTS = 2, PUT_BYTES = 100000, MESSAGES = 300, OPERATIONS = PUTS + MESSAGES, ROUNDS = 25 };

static void send_puts_then_messages(gpuproxy_endpoint_t *endpoint, const area_t *area, int round)
{
    static gpuproxy_operation_t batch[OPERATIONS];
    static uint32_t numbers[OPERATIONS];

    for (int i = 0; i < OPERATIONS; i++) {
        numbers[i] = round * OPERATIONS + i;
        if (i < PUTS) {
            area_fill(area, i * PUT_BYTES, PUT_BYTES, numbers[i]);
            batch[i] = transfer(GPUPROXY_PUT_NOTICE, area, i * PUT_BYTES, i * PUT_BYTES, PUT_BYTES);
            batch[i].value = numbers[i];
        } else {
            batch[i] = message_of(GPUPROXY_TOPIC_FLOWS, &numbers[i], sizeof numbers[i]);
        }
    }
    perform(endpoint, batch, OPERATIONS);
}

/* Returns whether more was received while we paused: then one progress delivers a whole queue. */
static bool receive_with_a_pause(const area_t *area, int round)
{
    const int first = round * OPERATIONS;

    WAIT(heard_count() > first);
    const int before = heard_count();

    sleep_ms(10);
    CHECK(heard_count() == before);
    progress();
    const bool helped = heard_count() - before == QUEUE_LENGTH;

    WAIT(heard_count() == first + OPERATIONS);
    for (int i = 0; i < OPERATIONS; i++) {
        CHECK(heard_number(first + i, i < PUTS ? GPUPROXY_TOPIC_NOTICE : GPUPROXY_TOPIC_FLOWS) ==
              (uint32_t)(first + i));
        CHECK(i >= PUTS || area_holds(area, i * PUT_BYTES, PUT_BYTES, first + i));
    }
    return helped;
}

/* More messages follow the puts than the thread can queue. */
TEST(ucx_receives_on_a_second_thread, WITH_GPU)
{
    cpu_set_t cpus;
    int helped = 0;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) < 2) {
        skip("there is no second CPU");
    }
    pair_open(NULL);
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
    area_t area = area_create(endpoint, PUTS * PUT_BYTES);

    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 0) {
            send_puts_then_messages(endpoint, &area, round);
        } else {
            helped += receive_with_a_pause(&area, round);
        }
        meet();
    }
    if (rank == 1) {
        printf("the thread filled its queue %d times\n", helped);
    }
    WAIT(module->arm(port));
    area_destroy(&area);
    module->disconnect(endpoint);
    pair_close();
}
