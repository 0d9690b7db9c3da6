// The header in C++: contexts that C++ objects own, and a destructor that runs as its thread exits.
#include "check.h"
#include <atomic>
#include <future>
#include <memory>
#include <thread>
#include <vector>

namespace {

using Counter = std::shared_ptr<std::atomic<int>>;

struct Work {
    wt_gate gate;
    wt_ticket ticket;
    ~Work() { OK(wt_ticket_close(gate, ticket)); }
};

void hooks_run_on_many_threads(wt_gate gate, const Counter &calls) {
    auto hook = [](void *context, const wt_request *, uint64_t) {
        ++**static_cast<Counter *>(context);
        return WT_OK;
    };
    auto release = [](void *context) { delete static_cast<Counter *>(context); };
    OK(wt_add_hook(gate, hook, new Counter(calls), release));
    GIVES(WT_ERR_HANDLE, wt_add_hook(wt_gate{}, hook, new Counter(calls), release));
    CHECK(calls.use_count() == 2);

    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; thread++) {
        threads.emplace_back([gate] {
            // Made before this thread's first call, so destroyed after the library's own locals.
            thread_local std::unique_ptr<Work> root;
            root.reset(new Work{gate, admit(gate, nullptr)});
            for (int turn = 0; turn < 99; turn++) {
                Work child{gate, admit(gate, &root->ticket)};
                OK(wt_check(gate, child.ticket, WT_SINK_MODEL, nullptr));
            }
        });
    }
    for (auto &thread : threads) {
        thread.join();
    }
    CHECK(*calls == 400);
    char *status;
    OK(wt_status(gate, &status));
    CHECK(has(status, "\"tickets\":[]"));
}

void an_expiry_wakes_a_waiter(wt_gate gate) {
    using Promise = std::promise<wt_result>;
    wt_request request{sizeof request, "scout", "turn"};
    request.ttl_ns = SECOND / 100;
    wt_ticket ticket;
    OK(wt_decide(gate, &request, &ticket, nullptr));
    auto *promise = new Promise;
    auto ended = promise->get_future();
    auto wake = [](void *context, wt_result reason) {
        std::unique_ptr<Promise>(static_cast<Promise *>(context))->set_value(reason);
    };
    OK(wt_ticket_on_end(gate, ticket, wake, promise));
    GIVES(WT_TICKET_EXPIRED, ended.get());
}

} // namespace

int main() {
    wt_gate gate = crewed_gate();
    auto calls = std::make_shared<std::atomic<int>>(0);
    hooks_run_on_many_threads(gate, calls);
    an_expiry_wakes_a_waiter(gate);
    OK(wt_gate_free(gate));
    CHECK(calls.use_count() == 1);
}
