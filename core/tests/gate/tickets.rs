//! Checks at sinks, delegation, and how tickets end.

use crate::ship::*;

fn for_secs(seconds: u64, request: Request) -> Request {
    Request { ttl: Some(Duration::from_secs(seconds)), ..request }
}

#[test]
fn no_ticket_passes_no_sink() {
    let mut ship = ship();
    for &sink in Sink::ALL {
        assert_eq!(ship.gate.check(None, &Effect::at(sink), ship.now), Err(Code::TicketMissing));
    }
    assert_eq!(ship.gate.counts().without_ticket, 6);
}

#[test]
fn a_ticket_opens_only_its_scope_and_only_for_its_principal() {
    let mut ship = ship();
    let ticket = ship.admit(Request { scope: Some(&["read"]), ..turn("wes") });
    assert!(ship.passes(ticket, READ));
    for effect in [MODEL, WEB, Effect::at(Sink::Tool), Effect::named(Sink::Spawn, "read_file")] {
        assert_eq!(ship.check(ticket, effect), Err(Code::TicketOutOfScope));
    }
    assert_eq!(ship.check(ticket, Effect { principal: Some("wes"), ..READ }), Ok(()));
    for name in ["kim", "nobody"] {
        let effect = Effect { principal: Some(name), ..READ };
        assert_eq!(ship.check(ticket, effect), Err(Code::TicketPrincipalMismatch));
    }
}

#[test]
fn the_highest_of_64_classes_works_like_the_lowest() {
    let mut policy = TERMS.builder();
    for number in 5..limits::CLASSES {
        let name = format!("c{number}");
        policy.class(&name, false).unwrap();
        policy.pattern(&name, Sink::Post, &name).unwrap();
        policy.grant("ensign", &name).unwrap();
    }
    assert_eq!(policy.class("extra", false), Err(Error::Limit("classes", 64)));
    let mut ship = Ship::new(policy.finish().unwrap(), 1, &config());
    let ticket = ship.admit(Request { scope: Some(&["c63"]), ..turn("kim") });
    let passes =
        ["c63", "c31", "c62"].map(|name| ship.passes(ticket, Effect::named(Sink::Post, name)));
    assert_eq!(passes, [true, false, false]);
}

#[test]
fn a_child_gets_the_intersection_and_an_empty_list_gets_nothing() {
    let mut ship = ship();
    let parent = ship.admit(Request { scope: Some(&["read", "web"]), ..turn("wes") });
    let child = ship.admit(under(parent, turn("kim")));
    assert_eq!([READ, WEB, MODEL].map(|effect| ship.passes(child, effect)), [true, false, false]);
    let empty = ship.admit(Request { scope: Some(&[]), ..under(parent, turn("wes")) });
    assert_eq!(ship.check(empty, READ), Err(Code::TicketOutOfScope));
}

#[test]
fn a_child_cannot_ask_for_more() {
    let mut ship = ship();
    ship.enroll("una", Enrollment { clearance: Some("secret"), ..Default::default() });
    let parent = ship.admit(Request {
        scope: Some(&["read", "web"]),
        clearance: Some("public"),
        ..run("una")
    });
    let child = under(parent, turn("una"));
    for wider in [
        Request { scope: Some(&["think"]), ..child },
        Request { scope: Some(&["web"]), principal: "kim", ..child },
        Request { clearance: Some("secret"), ..child },
        Request { cap: &[("tokens", Limit::of(1001))], ..child },
        Request { cap: &[("tokens", Limit::UNLIMITED)], ..child },
    ] {
        assert_eq!(ship.denial(wider), (Check::Scope, Code::TicketWidened));
    }
    ship.admit(Request { cap: &[("tokens", Limit::of(1000))], ..child });
}

#[test]
fn ttl_and_cap_are_clamped_to_the_kind_and_ttl_to_the_parent() {
    let mut ship = ship();
    let greedy =
        ship.admit(for_secs(9999, Request { cap: &[("tokens", Limit::UNLIMITED)], ..run("kim") }));
    assert_eq!(ship.info(greedy).expires_at, START.utc + 600 * SECOND);
    assert_eq!(ship.info(greedy).remaining[TOKENS], Limit::of(1000));
    let parent = ship.admit(for_secs(30, turn("kim")));
    let child = ship.admit(for_secs(60, under(parent, turn("kim"))));
    assert_eq!(ship.info(child).expires_at, START.utc + 30 * SECOND);
}

#[test]
fn the_fifth_hop_is_too_deep() {
    let mut ship = ship();
    let root = ship.admit(turn("kim"));
    let last = ["wes", "kim", "wes", "kim"]
        .into_iter()
        .fold(root, |parent, name| ship.admit(under(parent, turn(name))));
    assert_eq!(ship.denied(under(last, turn("wes"))), Code::TicketTooDeep);
    assert_eq!(Vec::from_iter(ship.gate.chain(last).map(|(info, _)| info.depth)), [4, 3, 2, 1, 0]);
}

#[test]
fn a_stop_ends_the_whole_tree_for_good_and_no_other() {
    let mut ship = ship();
    let root = ship.admit(turn("una"));
    let child = ship.admit(under(root, turn("wes")));
    let grandchild = ship.admit(under(child, turn("kim")));
    let unrelated = ship.admit(turn("kim"));
    assert_eq!(ship.stop("una").revoked, 3);
    ship.lift("una");
    ship.admit(turn("una"));
    for ticket in [root, child, grandchild] {
        assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketRevoked));
        assert_eq!(ship.hold(ticket, 1), Err(Code::TicketRevoked));
        assert_eq!(ship.denied(under(ticket, turn("kim"))), Code::TicketRevoked);
        assert_eq!(ship.gate.renew(ticket, ship.now).unwrap_err().code, Code::TicketRevoked);
    }
    assert!(ship.passes(unrelated, MODEL));
}

#[test]
fn closing_or_revoking_ends_descendants_and_spares_the_rest() {
    let mut ship = ship();
    let root = ship.admit(turn("una"));
    let children = [(); 3].map(|()| ship.admit(under(root, turn("wes"))));
    let grandchildren = children.map(|child| ship.admit(under(child, turn("kim"))));
    assert_eq!(ship.gate.revoke(children[1], ship.now), Ok(2));
    ship.close(children[0]);
    let expected = [Err(Code::TicketExpired), Err(Code::TicketRevoked), Ok(())];
    assert_eq!(grandchildren.map(|ticket| ship.check(ticket, MODEL)), expected);
    assert_eq!(ship.gate.close(children[0], ship.now), Err(Code::TicketExpired));
    assert_eq!(ship.gate.live_tickets(), 3);
}

#[test]
fn an_altered_zeroed_or_foreign_ticket_is_unknown() {
    let mut other = Ship::new(TERMS.policy(), 4, &Config::new([8; 32]));
    let mut ship = ship();
    let [slot, tag] = ship.admit(turn("kim")).to_words();
    let flipped = (0..64).flat_map(|bit| [[slot ^ 1 << bit, tag], [slot, tag ^ 1 << bit]]);
    for words in flipped.chain([[0, 0], [1, 0], [5, 1], other.admit(turn("kim")).to_words()]) {
        let forged = Ticket::from_words(words);
        assert_eq!(ship.check(forged, MODEL), Err(Code::TicketUnknown));
        assert_eq!(ship.denied(under(forged, turn("kim"))), Code::TicketUnknown);
    }
    assert!(ship.passes(Ticket::from_words([slot, tag]), MODEL));
}

#[test]
fn debug_output_holds_no_tag() {
    let mut ship = ship();
    let ticket = ship.admit(turn("kim"));
    let hold = ship.hold(ticket, 1).unwrap();
    assert_eq!(format!("{ticket:?} {hold:?}"), "Ticket { slot: 0, .. } Hold { place: 0, .. }");
}

#[test]
fn closed_slots_are_reused_first_and_revoked_ones_last_and_in_order() {
    let mut ship = Ship::new(TERMS.policy(), 4, &config());
    let [first, second, closed] = [(); 3].map(|()| ship.admit(turn("kim")));
    ship.gate.revoke(first, ship.now).unwrap();
    ship.close(closed);
    ship.gate.revoke(second, ship.now).unwrap();
    for unknown in [[false, false, true], [false, false, true], [true, false, true], [true; 3]] {
        ship.admit(turn("wes"));
        let is_unknown = |ticket| ship.check(ticket, MODEL) == Err(Code::TicketUnknown);
        assert_eq!([first, second, closed].map(is_unknown), unknown);
    }
    assert_eq!(ship.denial(turn("wes")), (Check::Capacity, Code::TicketRegistryFull));
}

#[test]
fn a_test_ticket_passes_only_at_a_test_gate() {
    assert_eq!(ship().check(Ticket::TEST, MODEL), Err(Code::TicketTestRefused));
    assert_eq!(
        ship().check(Ticket::from_words([u64::MAX - 1; 2]), MODEL),
        Err(Code::TicketTestRefused)
    );
    let mut ship = Ship::new(TERMS.policy(), 1, &Config { test: true, ..config() });
    assert_eq!(ship.check(Ticket::TEST, WEB), Ok(()));
}

#[test]
fn a_ticket_passes_until_the_nanosecond_of_its_expiry() {
    for nanos in [1, 1 << 28, 5 * SECOND, (1 << 35) - START.monotonic % (1 << 28)] {
        let mut ship = ship();
        let ticket = ship.admit(Request { ttl: Some(Duration::from_nanos(nanos)), ..turn("kim") });
        ship.now.monotonic += nanos - 1;
        assert_eq!(ship.check(ticket, MODEL), Ok(()));
        ship.now.monotonic += 1;
        assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketExpired));
        ship.now = START;
        assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketExpired));
    }
}

#[test]
fn the_wall_clock_expires_nothing() {
    let mut ship = ship();
    let ticket = ship.admit(turn("kim"));
    ship.now.utc += 1_000_000 * SECOND;
    assert_eq!(ship.check(ticket, MODEL), Ok(()));
}

#[test]
fn many_tickets_expire_each_on_time() {
    let (mut ship, mut random) =
        (Ship::new(TERMS.policy(), 200, &config()), fastrand::Rng::with_seed(1));
    let mut live = Vec::new();
    for now in 0..120 {
        for ttl in [(); 3].map(|()| random.u64(1..60)) {
            live.push((ship.admit(for_secs(ttl, run("kim"))), ttl, now + ttl));
        }
        let place = random.usize(..live.len());
        let (renewed, ttl, expires) = &mut live[place];
        ship.gate.renew(*renewed, ship.now).unwrap();
        *expires = now + *ttl;
        ship.close(live.swap_remove(random.usize(..live.len())).0);
        ship.wait(1);
        ship.gate.advance(ship.now);
        live.retain(|&(.., expires)| expires > now + 1);
        assert_eq!(ship.gate.live_tickets(), live.len());
    }
}

#[test]
fn an_expired_ticket_gives_back_its_slot_and_reservation() {
    let mut ship = Ship::new(TERMS.policy(), 1, &config());
    let request = for_secs(5, Request { estimate: &[("tokens", 1000)], ..turn("kim") });
    ship.admit(request);
    ship.wait(5);
    ship.admit(request);
}

#[test]
fn renewal_keeps_the_spend_and_stops_at_max_life_and_the_parent() {
    let mut ship = ship();
    let parent = ship.admit(run("kim"));
    let child = ship.admit(under(parent, run("kim")));
    ship.spend(child, 40);
    let mut renew = |seconds, ticket| {
        ship.wait(seconds);
        ship.gate.renew(ticket, ship.now).unwrap();
        assert!(ship.passes(ticket, MODEL));
        assert_eq!(ship.info(ticket).spent[TOKENS], 40);
        (ship.info(ticket).expires_at - START.utc) / SECOND
    };
    assert_eq!(renew(500, child), 600);
    assert_eq!(renew(0, parent), 1100);
    assert_eq!(renew(0, child), 1100);
    assert_eq!(renew(500, parent), 1500);
    assert_eq!(renew(400, parent), 1500);
}

#[test]
fn a_watched_ticket_tells_its_end_once() {
    let mut ship = ship();
    let [watched, _] = [(); 2].map(|()| ship.admit(turn("kim")));
    let id = ship.gate.watch(watched).unwrap();
    ship.gate.track_handles(watched);
    ship.stop("kim");
    ship.stop("kim");
    assert_eq!(ship.gate.observer().endings, [(id, Cause::Stopped)]);
    let endings = &ship.gate.observer().orphaned;
    assert_eq!(Vec::from_iter(endings.iter().map(|info| info.ended)), [Some(Cause::Stopped)]);
}

#[test]
fn slots_that_served_another_gate_pass_none_of_its_tickets() {
    let slots = workticket_model::Roomy::slots(1);
    let start =
        || Gate::new(TERMS.policy(), slots.clone(), Default::default(), &config(), START).unwrap();
    let mut ship = Ship { gate: start(), now: START };
    let ticket = ship.admit(turn("system:cron"));
    ship.gate = start();
    assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketUnknown));
}
