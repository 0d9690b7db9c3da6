// What the C and C++ tests share.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <workticket.h>

#define SECOND UINT64_C(1000000000)
#define CHECK(condition) check_at(condition, #condition, __FILE__, __LINE__)
#define GIVES(expected, call) gives_at(expected, call, #call, __FILE__, __LINE__)
#define OK(call) GIVES(WT_OK, call)
#define ERROR_HAS(words) CHECK(strstr(wt_last_error(), words) != NULL)

#define POLICY_WITH_GRANTS(grants)                                                                 \
    "ranks = ['low', 'high']\n"                                                                    \
    "facts = ['urgent']\n"                                                                         \
    "units.tokens = { closes = ['model'] }\n"                                                      \
    "classes.think = { model = ['*'] }\n"                                                          \
    "classes.read = { tool = ['read_*'], egress = ['xn--bcher-kva.example'] }\n"                   \
    "rank.low.grants = [" grants "]\n"                                                             \
    "account.crew = { limit = { tokens = 1000000 }, window = 'day' }\n"                            \
    "kind.turn = { ttl = '10m', max_life = '1h' }\n"                                               \
    "kind.build = { allow = [{ rank = 'high' }, { facts = ['urgent'], origin = 'captain' }] }\n"   \
    "kind.deploy = { escalate = [{ rank = 'low' }] }\n"
#define POLICY POLICY_WITH_GRANTS("'think', 'read'")

static inline void check_at(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\n  last error: %s\n", file, line, what, wt_last_error());
        abort();
    }
}

static inline void gives_at(wt_result expected, wt_result got, const char *call, const char *file,
                            int line) {
    if (got != expected) {
        fprintf(stderr, "expected %s, got %s\n", wt_result_name(expected), wt_result_name(got));
    }
    check_at(got == expected, call, file, line);
}

// Whether a string from the library has these words. It frees the string.
static inline bool has(char *string, const char *words) {
    bool found = strstr(string, words) != NULL;
    if (!found) {
        fprintf(stderr, "%s\n", string);
    }
    wt_string_free(string);
    return found;
}

static inline void enroll_scout(wt_gate gate) {
    wt_principal scout = {sizeof scout, "scout", "low", NULL, "Wesley", NULL, NULL, NULL, "crew"};
    OK(wt_enroll(gate, &scout));
}

static inline wt_gate crewed_gate(void) {
    wt_options options = {sizeof options, NULL, POLICY, 256};
    wt_gate gate;
    OK(wt_gate_new(&options, &gate));
    enroll_scout(gate);
    return gate;
}

static inline wt_ticket admit(wt_gate gate, const wt_ticket *parent) {
    wt_request request = {sizeof request, "scout", "turn", parent};
    wt_ticket ticket;
    OK(wt_decide(gate, &request, &ticket, NULL));
    return ticket;
}
