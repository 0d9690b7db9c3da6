//! Shadow mode, and enforcing one part at a time.

use crate::ship::*;

fn shadowing(tickets: usize) -> Ship {
    Ship::new(TERMS.policy(), tickets, &Config { mode: Mode::SHADOW, max_holds: 1, ..config() })
}

#[test]
fn shadow_reaches_the_same_verdict_and_counts_it_apart() {
    let (mut enforcing, mut shadow) = (ship(), shadowing(8));
    enforcing.stop("una");
    assert!(!shadow.stop("una").enforced);
    for request in [
        turn("una"),
        turn("nobody"),
        Request::new("kim", "patrol"),
        Request { scope: Some(&["shell"]), ..Request::new("wes", "build") },
        Request { estimate: &[("tokens", 5000)], ..turn("kim") },
    ] {
        let (check, code) = enforcing.denial(request);
        assert_eq!(shadow.admission(request).would_deny, Some(Denial { check, code }));
        let event = shadow.events().pop().unwrap();
        assert_eq!((event.check, event.code, event.shadowed), (Some(check), Some(code), true));
    }
    assert_eq!(shadow.admission(turn("kim")).would_deny, None);
    assert_eq!(shadow.gate.counts(), Counts { admitted: 1, would_deny: 5, ..Counts::default() });
    assert_eq!(enforcing.gate.counts(), Counts { denied: 5, ..Counts::default() });
    assert_eq!(shadow.tokens("crew"), (0, 0));
}

#[test]
fn with_everything_shadowed_nothing_is_blocked_or_raised() {
    let mut ship = shadowing(1);
    let waits = ship.admission(Request::new("wes", "build"));
    assert_eq!(
        (waits.would_deny.unwrap().code, ship.gate.pending().count()),
        (Code::ApprovalRequired, 0)
    );
    let no_room = ship.admission(turn("kim"));
    assert_eq!(no_room.would_deny.unwrap().code, Code::TicketRegistryFull);
    assert_eq!(
        ship.admission(Request::new("kim", "typo")).would_deny.unwrap().code,
        Code::RequestInvalid
    );
    for &sink in Sink::ALL {
        assert_eq!(ship.gate.check(None, &Effect::at(sink), ship.now), Ok(()));
    }
    assert_eq!(ship.gate.renew(no_room.ticket, ship.now), Ok(()));
    let holds = [(); 2]
        .map(|()| ship.gate.hold(Some(no_room.ticket), &MODEL, &[("typo", 1)], ship.now).unwrap());
    assert_eq!(holds.map(|hold| ship.gate.settle(hold, &[("typo", 1)], ship.now)), [Ok(()); 2]);
    let counts = Counts { would_deny: 3, would_refuse: 9, without_ticket: 6, ..Counts::default() };
    assert_eq!(ship.gate.counts(), counts);
}

#[test]
fn a_shadowed_sink_still_meters_what_it_would_refuse() {
    let mut ship = shadowing(1);
    let ticket = ship.admit(run("kim"));
    ship.spend(ticket, 5000);
    ship.stop("kim");
    let hold =
        ship.gate.hold(Some(ticket), &MODEL, &[("tokens", 7), ("typo", 1)], ship.now).unwrap();
    assert_eq!(ship.tokens("crew"), (5000, 7));
    ship.gate.settle(hold, &[("tokens", 3), ("typo", 1)], ship.now).unwrap();
    assert_eq!(ship.tokens("crew"), (5003, 0));
}

#[test]
fn a_shadowed_failure_never_hides_a_later_enforced_one() {
    let mut ship = shadowing(4);
    ship.stop("kim");
    ship.gate.set_mode(Mode::check(Check::Scope), ship.now);
    let request = Request::new("kim", "patrol");
    assert_eq!(
        ship.denial(Request { scope: Some(&["web"]), ..request }),
        (Check::Scope, Code::ScopeNotGranted)
    );
    assert_eq!(ship.admission(request).would_deny.unwrap().code, Code::AgentStopped);
}

#[test]
fn a_would_deny_ticket_and_its_descendants_are_refused_at_every_enforcing_sink() {
    let mut ship = shadowing(4);
    let parent = ship.admit(Request::new("kim", "patrol"));
    let child = ship.admit(under(parent, turn("una")));
    ship.gate.set_mode(Mode::sink(Sink::Model), ship.now);
    ship.enroll("kim", rank("commander"));
    for ticket in [parent, child] {
        assert_eq!(
            [MODEL, READ].map(|effect| ship.check(ticket, effect)),
            [Err(Code::AgencyInsufficient), Ok(())]
        );
        assert_eq!(ship.hold(ticket, 1), Err(Code::AgencyInsufficient));
    }
}

#[test]
fn disagreements_with_the_hosts_own_checks_are_counted() {
    let mut ship = shadowing(8);
    for (principal, observed, total) in [
        ("kim", Observed::Admit, 0),
        ("nobody", Observed::Refuse, 0),
        ("kim", Observed::Refuse, 1),
        ("nobody", Observed::Admit, 2),
    ] {
        ship.admit(Request { observed: Some(observed), ..turn(principal) });
        assert_eq!(ship.gate.counts().disagreements, total);
    }
}

#[test]
fn a_stop_says_whether_it_is_enforced_everywhere() {
    let mut ship = ship();
    for (shadowed, enforced) in [
        (Mode::sink(Sink::Post), false),
        (Mode::check(Check::AgentStop), false),
        (Mode::check(Check::Budget), true),
    ] {
        ship.gate.set_mode(Mode::ENFORCE.without(shadowed), ship.now);
        assert_eq!(ship.stop("kim").enforced, enforced);
    }
}
