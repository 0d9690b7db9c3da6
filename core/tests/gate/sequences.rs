//! Random calls, made on the gate and on a naive model of it.

use std::collections::BTreeSet;

use workticket::Code;

#[test]
fn the_gate_agrees_with_the_model() {
    let seeds = std::env::var("WORKTICKET_SEQUENCES").map_or(150, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        let mut script = [0; 3000];
        fastrand::Rng::with_seed(seed).fill(&mut script);
        let codes = std::panic::catch_unwind(|| workticket_model::compare(&script));
        seen.extend(codes.unwrap_or_else(|_| panic!("they differ with seed {seed}")));
    }
    let unseen: Vec<_> =
        Code::ALL.iter().map(|code| code.name()).filter(|code| !seen.contains(code)).collect();
    let not_modelled = ["record_backlog", "ticket_test_refused", "work_item_blocked", "fleet_lost"];
    assert_eq!(unseen, not_modelled);
}
