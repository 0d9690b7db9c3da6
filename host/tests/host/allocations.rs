//! Deciding, checking, holding and closing allocate nothing.

use crate::*;

/// The first round may fill buffers that every later one reuses.
fn allocations(round: impl Fn()) -> u64 {
    round();
    allocation_counter::measure(|| (0..2000).for_each(|_| round())).count_total
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 2000);
}

#[test]
fn admitted_work_allocates_nothing() {
    let gate = gate();
    let target = gate.target(Sink::Tool, Some("read_file"));
    let request = Request {
        scope: Some(&["think", "read", "web"]),
        estimate: &[("tokens", 50)],
        key: Some("step-1"),
        work_item: Some("task-7"),
        ..RUN
    };
    let round = || {
        let root = gate.admit(&request).unwrap();
        let child = root.delegate(&TURN).unwrap();
        child.check(Sink::Model, None).unwrap();
        child.check(Sink::Egress, Some("OK.example")).unwrap();
        child.check_target(&target).unwrap();
        child
            .hold(Sink::Model, Some("opus"), &[("tokens", 80)])
            .unwrap()
            .settle(&[("tokens", 9)])
            .unwrap();
        child.hold(Sink::Model, None, &[("tokens", 80)]).unwrap().release().unwrap();
        child.close().unwrap();
    };
    assert_eq!(allocations(round), 0);
}

#[test]
fn denials_and_refusals_allocate_nothing() {
    let gate = gate();
    let ticket = gate.admit(&RUN).unwrap();
    let round = || {
        assert_eq!(
            code(gate.admit(&Request::new("nobody", "turn"))),
            Some(Code::IdentityUnresolved)
        );
        assert_eq!(code(ticket.check(Sink::Spawn, Some("rm"))), Some(Code::TicketOutOfScope));
        assert_eq!(
            code(ticket.hold(Sink::Model, None, &[("tokens", 5000)])),
            Some(Code::BudgetExhausted)
        );
    };
    assert_eq!(allocations(round), 0);
}

#[test]
fn filling_the_ticket_table_allocates_nothing() {
    let gate = gate();
    let admit = || assert!(matches!(gate.raw().decide(&TURN), Ok(Outcome::Admitted(_))));
    assert_eq!(allocations(admit), 0);
}
