//! A retry is charged once.

use crate::ship::*;

const KEYED: Request =
    Request { key: Some("k"), estimate: &[("tokens", 600)], ..Request::new("kim", "turn") };

#[test]
fn a_retry_gets_another_handle_and_the_ticket_closes_with_the_last() {
    let mut ship = ship();
    ship.enroll("kim", Enrollment { callsign: Some("Harry"), ..Default::default() });
    let first = ship.admission(KEYED);
    assert_eq!(ship.admission(Request { principal: "harry", ..KEYED }), first);
    assert_eq!((ship.tokens("crew"), ship.gate.counts().admitted), ((0, 600), 1));
    ship.close(first.ticket);
    assert!(ship.passes(first.ticket, MODEL));
    ship.close(first.ticket);
    assert_eq!(ship.check(first.ticket, MODEL), Err(Code::TicketExpired));
    assert_ne!(ship.admission(KEYED).id, first.id);
}

#[test]
fn a_retry_from_inside_the_work_gets_that_same_work() {
    let mut ship = ship();
    let ticket = ship.admit(KEYED);
    assert_eq!(ship.admit(under(ticket, KEYED)), ticket);
}

#[test]
fn a_key_belongs_to_one_principal_and_gets_past_no_stop() {
    let mut ship = ship();
    let request = Request { estimate: &[], ..KEYED };
    assert_ne!(ship.admit(request), ship.admit(Request { principal: "wes", ..request }));
    ship.stop("kim");
    assert_eq!(ship.denied(request), Code::AgentStopped);
}

#[test]
fn the_same_key_on_a_different_request_is_an_error() {
    let mut ship = ship();
    let other = ship.admit(turn("wes"));
    let keyed = Request { scope: Some(&["think", "read"]), ..KEYED };
    let ticket = ship.admit(keyed);
    for different in [
        Request { kind: "run", ..keyed },
        Request { scope: None, ..keyed },
        Request { scope: Some(&["think"]), ..keyed },
        Request { clearance: Some("public"), ..keyed },
        Request { account: Some("lab"), ..keyed },
        Request { estimate: &[], ..keyed },
        Request { cap: &[("tokens", Limit::of(5))], ..keyed },
        Request { ttl: Some(Duration::from_secs(5)), ..keyed },
        Request { origin: Origin::Captain, ..keyed },
        Request { facts: &["mentioned"], ..keyed },
        Request { work_item: Some("task"), ..keyed },
        under(other, keyed),
    ] {
        assert_eq!(ship.gate.decide(&different, ship.now), Err(Error::KeyReused), "{different:?}");
    }
    assert_eq!(ship.admit(Request { scope: Some(&["read", "think", "read"]), ..keyed }), ticket);
}
