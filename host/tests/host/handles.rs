//! Tickets and holds that end when they are dropped, and what the gate says of them.

use crate::*;

#[test]
fn a_dropped_ticket_closes_and_a_dropped_hold_is_charged() {
    let gate = gate();
    let ticket = gate.admit(&Request { estimate: &[("tokens", 900)], ..RUN }).unwrap();
    ticket.hold(Sink::Model, None, &[("tokens", 500)]).unwrap().release().unwrap();
    drop(ticket.hold(Sink::Model, None, &[("tokens", 500)]).unwrap());
    assert_eq!(tokens(&gate), (500, 400));
    drop(ticket);
    assert_eq!((tokens(&gate), gate.status().unwrap().tickets.len()), ((500, 0), 0));
}

#[test]
fn a_handle_keeps_the_code_that_it_ended_with_after_its_slot_is_reused() {
    let gate = gate_with(Options { max_tickets: 1, ..Options::default() });
    let revoked = gate.admit(&TURN).unwrap();
    assert_eq!([(); 2].map(|()| gate.revoke(&revoked).unwrap()), [1, 0]);
    let closed = gate.admit(&TURN).unwrap();
    closed.close().unwrap();
    let new_owner = gate.admit(&TURN).unwrap();
    for (ticket, ending) in [(&revoked, Code::TicketRevoked), (&closed, Code::TicketExpired)] {
        for _before_and_after_closing in 0..2 {
            assert_eq!(code(ticket.check(Sink::Model, None)), Some(ending));
            assert_eq!(code(ticket.hold(Sink::Model, None, &[("tokens", 1)])), Some(ending));
            assert_eq!(code(ticket.delegate(&TURN)), Some(ending));
            assert_eq!(code(ticket.renew()), Some(ending));
            assert_eq!(ticket.scope().unwrap(), ["read", "think", "web"]);
            ticket.close().unwrap();
        }
    }
    new_owner.check(Sink::Model, None).unwrap();
}

#[test]
fn closing_one_handle_twice_leaves_the_other_open() {
    let gate = gate();
    let [first, retry] = [(); 2].map(|()| gate.admit(&Request { key: Some("k"), ..TURN }).unwrap());
    first.close().unwrap();
    first.close().unwrap();
    assert_eq!(code(first.check(Sink::Model, None)), Some(Code::TicketExpired));
    drop(first);
    retry.check(Sink::Model, None).unwrap();
}

#[test]
fn tickets_and_targets_mean_nothing_to_another_gate() {
    let (gate, other) = (gate(), gate());
    other.reload(Policy::parse(&POLICY.replace("read_*", "*")).unwrap()).unwrap();
    let (ticket, foreign) = (gate.admit(&TURN).unwrap(), other.admit(&TURN).unwrap());
    assert_eq!(
        code(gate.raw().check(Some(foreign.raw()), &Effect::at(Sink::Model))),
        Some(Code::TicketUnknown)
    );
    assert_eq!(
        code(ticket.check_target(&other.target(Sink::Tool, Some("rm")))),
        Some(Code::TicketOutOfScope)
    );
    assert!(gate.revoke(&foreign).is_err());
}

#[test]
fn a_target_follows_reloads() {
    let gate = gate();
    let (ticket, target) = (gate.admit(&TURN).unwrap(), gate.target(Sink::Tool, Some("read_file")));
    gate.reload(Policy::parse(&POLICY.replace("read_*", "search_*")).unwrap()).unwrap();
    assert_eq!(code(ticket.check_target(&target)), Some(Code::TicketOutOfScope));
    gate.reload(Policy::parse(POLICY).unwrap()).unwrap();
    ticket.check_target(&target).unwrap();
    assert!(gate.raw().passes_target(ticket.raw(), &target));
}

#[test]
fn international_hosts_are_converted_and_urls_refused() {
    let gate = gate();
    let ticket = gate.admit(&TURN).unwrap();
    for (host, passes) in [
        ("www.BÜCHER.example", true),
        ("www.xn--bcher-kva.example", true),
        ("ok。example", true),
        ("оk.example", false),
        ("ok.example＠bad.example", false),
        ("https://ok.example@bad.example/", false),
    ] {
        assert_eq!(ticket.check(Sink::Egress, Some(host)).is_ok(), passes, "{host}");
        assert_eq!(
            ticket.check_target(&gate.target(Sink::Egress, Some(host))).is_ok(),
            passes,
            "{host}"
        );
    }
}

#[test]
fn no_ticket_passes_after_its_expiry_on_the_real_clock() {
    let (gate, ttl) = (gate(), Duration::from_millis(20));
    let ticket = gate.admit(&Request { ttl: Some(ttl), ..TURN }).unwrap();
    std::thread::sleep(ttl);
    assert_eq!(code(ticket.check(Sink::Model, None)), Some(Code::TicketExpired));
}

#[test]
fn an_inbox_item_shows_the_chain_of_tickets_and_stays_with_its_principal() {
    let gate = gate();
    gate.enroll("wes", &Enrollment { aliases: Some(&["builder"]), ..Default::default() }).unwrap();
    let root = gate.admit(&RUN).unwrap();
    let child = root.delegate(&TURN).unwrap();
    let request =
        Request { principal: "builder", parent: Some(child.raw()), key: Some("k"), ..BUILD };
    let replays = [(); 3].map(|()| escalate(&gate, &request));
    let [item] = &gate.pending().unwrap()[..] else { panic!("one item") };
    assert_eq!(Vec::from_iter(item.chain.iter().map(|ticket| ticket.id)), [root.id(), child.id()]);
    gate.enroll("builder", &rank("lieutenant")).unwrap();
    gate.answer(item.id, Answer::Approve).unwrap();
    let Decision::Admitted(ticket) = replays[2].redeem().unwrap() else { panic!("a ticket") };
    assert_eq!(ticket.principal().unwrap(), Some("wes"));
}

#[test]
fn a_closed_gate_has_charged_its_holds_and_passes_nothing() {
    let gate = gate();
    let ticket = gate.admit(&TURN).unwrap();
    let hold = ticket.hold(Sink::Model, None, &[("tokens", 500)]).unwrap();
    gate.close().unwrap();
    drop(hold);
    assert_eq!(tokens(&gate), (500, 0));
    assert_eq!(code(ticket.check(Sink::Model, None)), Some(Code::TicketRevoked));
    assert!(matches!(gate.admit(&TURN), Err(Error::Closed)));
}

#[test]
fn test_gates_with_one_seed_give_the_same_events() {
    let play = || {
        let gate = gate_with(Options {
            mode: Mode::SHADOW,
            testing: Some(Testing::default()),
            ..Options::default()
        });
        let ticket = gate.admit(&Request { work_item: Some("task"), ..RUN }).unwrap();
        ticket.check(Sink::Spawn, Some("rm")).unwrap();
        gate.stop(Some("kim"), "looping").unwrap();
        (ticket.raw(), gate.events(3).unwrap())
    };
    let (ticket, events) = play();
    let texts = events
        .iter()
        .map(|event| (event.event.name(), event.name.as_deref(), event.detail.as_deref()));
    let expected = [
        ("admitted", None, None),
        ("refused", Some("rm"), None),
        ("ended", None, None),
        ("stopped", Some("kim"), Some("looping")),
    ];
    assert_eq!(Vec::from_iter(texts), expected);
    assert_eq!(play(), (ticket, events));
}
