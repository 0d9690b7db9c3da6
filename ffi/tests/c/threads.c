// Threads that race on one gate.
#include "check.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 4 };

static wt_gate gate;
static wt_ticket ticket;
static atomic_int tally;
static atomic_bool done;

// Runs `work` on every thread, and `meanwhile` on this one once each has added to the tally.
static void race(void *(*work)(void *), void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    tally = 0;
    done = false;
    for (int thread = 0; thread < THREADS; thread++) {
        CHECK(pthread_create(&threads[thread], NULL, work, NULL) == 0);
    }
    if (meanwhile) {
        while (tally < THREADS) {
            sched_yield();
        }
        meanwhile();
        done = true;
    }
    for (int thread = 0; thread < THREADS; thread++) {
        CHECK(pthread_join(threads[thread], NULL) == 0);
    }
}

static void *take_holds(void *unused) {
    wt_ticket child = admit(gate, &ticket);
    for (int call = 0; call < 50; call++) {
        wt_hold hold;
        wt_amount amount = {"tokens", 100};
        wt_result result = wt_hold_take(gate, child, WT_SINK_MODEL, NULL, &amount, 1, &hold);
        CHECK(result == WT_OK || result == WT_BUDGET_HELD);
        tally += result == WT_OK;
    }
    return unused;
}

// Checks until the main thread is done, after which nothing may pass.
static void *check_until_done(void *unused) {
    CHECK(*wt_last_error() == '\0');
    OK(wt_check(gate, ticket, WT_SINK_TOOL, "read_file"));
    tally++;
    for (bool last = false; !last;) {
        last = done;
        wt_result result = wt_check(gate, ticket, WT_SINK_TOOL, "read_file");
        CHECK((result == WT_OK && !last) || result == WT_TICKET_REVOKED || result == WT_ERR_HANDLE);
        sched_yield(); // Valgrind runs one thread at a time.
    }
    return unused;
}

static void stop(void) { OK(wt_stop(gate, "scout", NULL, NULL)); }

static void free_and_reuse(void) {
    OK(wt_gate_free(gate));
    OK(wt_gate_free(crewed_gate()));
}

static void *try_to_free(void *unused) {
    wt_result result = wt_gate_free(gate);
    CHECK(result == WT_OK || result == WT_ERR_HANDLE);
    tally += result == WT_OK;
    return unused;
}

static wt_result free_from_inside(void *unused, const wt_request *request, uint64_t parent_id) {
    (void)unused, (void)request, (void)parent_id;
    free_and_reuse();
    return WT_OK;
}

int main(void) {
    gate = crewed_gate();
    wt_request request = {sizeof request, "scout", "turn", .cap = {{"tokens", 1000}}};
    OK(wt_decide(gate, &request, &ticket, NULL));
    race(take_holds, NULL);
    CHECK(tally == 10);

    GIVES(WT_ERR_ARGUMENT, wt_stop(gate, NULL, NULL, NULL));
    race(check_until_done, stop);
    ERROR_HAS("name is NULL");
    race(try_to_free, NULL);
    CHECK(tally == 1);

    for (int round = 0; round < 10; round++) {
        gate = crewed_gate();
        ticket = admit(gate, NULL);
        race(check_until_done, free_and_reuse);
    }

    gate = crewed_gate();
    OK(wt_add_hook(gate, free_from_inside, NULL, NULL));
    GIVES(WT_ERR_CLOSED, wt_decide(gate, &request, &ticket, NULL));
}
