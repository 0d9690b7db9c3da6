// A store, in the empty directory that the first argument names.
#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const uint8_t key[32] = "thirty-two bytes of operator ke";
    wt_options options = {sizeof options, .policy_text = POLICY, .operator_key = key,
                          .operator_key_size = sizeof key};
    wt_gate gate, second;
    GIVES(WT_ERR_ARGUMENT, wt_gate_new(&options, &gate));
    ERROR_HAS("needs a store");
    GIVES(WT_ERR_STORE, wt_store_verify(argv[1], NULL, NULL));

    options.store = argv[1];
    OK(wt_gate_new(&options, &gate));
    GIVES(WT_ERR_STORE_IN_USE, wt_gate_new(&options, &second));
    enroll_scout(gate);
    bool is_new;
    OK(wt_record_outcome(gate, "scout", true, "run-1", &is_new));
    CHECK(is_new);
    OK(wt_stop(gate, "scout", "looping", NULL));
    OK(wt_flush(gate));
    char *head, *json;
    OK(wt_store_verify(argv[1], NULL, &head));
    OK(wt_gate_free(gate));

    OK(wt_gate_new(&options, &gate));
    wt_ticket ticket;
    GIVES(WT_AGENT_STOPPED, wt_decide(gate, &(wt_request){sizeof(wt_request), "wesley", "turn"}, &ticket, NULL));
    OK(wt_record_outcome(gate, "scout", true, "run-1", &is_new));
    CHECK(!is_new);
    OK(wt_outcomes(gate, 0, &json));
    CHECK(has(json, "\"key\":\"run-1\",\"success\":true"));
    OK(wt_gate_free(gate));

    OK(wt_store_verify(argv[1], head, NULL));
    char *digit = strchr(head, ':') + 1;
    *digit = *digit == '0' ? '1' : '0';
    GIVES(WT_ERR_STORE_DAMAGED, wt_store_verify(argv[1], head, NULL));
    wt_string_free(head);
}
