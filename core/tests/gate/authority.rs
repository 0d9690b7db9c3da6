//! Taking authority away reaches live tickets.

use crate::ship::*;

#[test]
fn a_demotion_narrows_the_subtree_and_revokes_only_what_fails() {
    let mut ship = ship();
    let (patrol, chat) = (ship.admit(Request::new("wes", "patrol")), ship.admit(turn("wes")));
    let [under_patrol, under_chat] =
        [patrol, chat].map(|parent| ship.admit(under(parent, turn("una"))));
    ship.enroll("wes", rank("ensign"));
    ship.enroll("wes", rank("lieutenant"));
    assert_eq!(
        [patrol, under_patrol].map(|ticket| ship.check(ticket, MODEL)),
        [Err(Code::TicketRevoked); 2]
    );
    for ticket in [chat, under_chat] {
        assert!(ship.passes(ticket, MODEL));
        assert_eq!(ship.check(ticket, WEB), Err(Code::TicketOutOfScope));
    }
}

#[test]
fn a_suspension_revokes_and_a_withdrawn_grant_narrows() {
    let mut ship = ship();
    let git = Effect::named(Sink::Spawn, "git");
    ship.enroll("kim", Enrollment { grants: Some(&["shell"]), ..Default::default() });
    let ticket = ship.admit(turn("kim"));
    assert!(ship.passes(ticket, git));
    ship.enroll("kim", Enrollment { grants: Some(&[]), ..Default::default() });
    assert_eq!(ship.check(ticket, git), Err(Code::TicketOutOfScope));
    ship.enroll("kim", Enrollment { state: Some("suspended"), ..Default::default() });
    assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketRevoked));
}

#[test]
fn a_lowered_clearance_revokes_only_tickets_that_asked_for_it() {
    let mut ship = ship();
    let clearance = |name| Enrollment { clearance: Some(name), ..Default::default() };
    ship.enroll("una", clearance("secret"));
    ship.enroll("wes", clearance("secret"));
    let parent = ship.admit(turn("una"));
    let child = ship.admit(Request { clearance: Some("secret"), ..under(parent, turn("wes")) });
    ship.enroll("una", clearance("public"));
    assert_eq!(
        [parent, child].map(|ticket| ship.check(ticket, MODEL)),
        [Ok(()), Err(Code::TicketRevoked)]
    );
}

#[test]
fn an_approval_still_counts_until_the_rank_could_not_even_ask() {
    let mut ship = ship();
    let request = Request { clearance: Some("public"), ..Request::new("wes", "build") };
    let approval = ship.escalate(request);
    ship.gate.answer(approval, Answer::Approve, ship.now).unwrap();
    let ticket = ship.admit(Request { approval: Some(approval), ..request });
    ship.reload(TERMS);
    assert_eq!(ship.gate.renew(ticket, ship.now), Ok(()));
    ship.enroll("wes", rank("ensign"));
    assert_eq!(ship.check(ticket, MODEL), Err(Code::TicketRevoked));
}

#[test]
fn a_reload_keeps_spend_and_only_ever_lowers_a_cap() {
    let mut ship = ship();
    let parent = ship.admit(Request { estimate: &[("tokens", 500)], ..run("kim") });
    let child = ship.admit(under(parent, turn("kim")));
    ship.spend(child, 200);
    let _in_flight = ship.hold(child, 50).unwrap();
    ship.reload(Terms { run_cap: 200, ..TERMS });
    ship.reload(Terms { run_cap: 5000, ..TERMS });
    assert_eq!(ship.tokens("crew"), (200, 300));
    assert_eq!(
        [MODEL, READ].map(|effect| ship.check(child, effect)),
        [Err(Code::BudgetExhausted), Ok(())]
    );
}

#[test]
fn a_reload_that_reorders_names_keeps_their_meaning() {
    let mut ship = ship();
    let ticket =
        ship.admit(Request { scope: Some(&["think", "web"]), ..Request::new("wes", "patrol") });
    let stale = ship.gate.access(Sink::Model, None);
    ship.reload(Terms {
        classes: &["read", "think"],
        ranks: &["cadet", "ensign", "lieutenant", "commander"],
        ..TERMS
    });
    assert_eq!([MODEL, READ, WEB].map(|effect| ship.passes(ticket, effect)), [true, false, false]);
    assert!(!ship.gate.checker().passes(ticket, &stale, ship.now.monotonic));
    assert_eq!(ship.denied(Request::new("kim", "patrol")), Code::AgencyInsufficient);
}

#[test]
fn a_reload_revokes_work_of_a_dropped_kind_principal_or_depth() {
    let mut policy = TERMS.builder();
    policy.kind("dream", &KindSpec::default()).unwrap();
    policy.system("system:old", &SystemSpec::default()).unwrap();
    let mut ship = Ship::new(policy.finish().unwrap(), 8, &config());
    let root = ship.admit(turn("kim"));
    let doomed = [Request::new("kim", "dream"), turn("system:old"), under(root, turn("kim"))];
    let doomed = doomed.map(|request| ship.admit(request));
    ship.reload(Terms { max_depth: 0, ..TERMS });
    assert_eq!(doomed.map(|ticket| ship.check(ticket, MODEL)), [Err(Code::TicketRevoked); 3]);
    assert!(ship.passes(root, MODEL));
    assert_eq!(ship.denied(turn("system:old")), Code::SystemPrincipalUnlisted);
}

#[test]
fn a_bad_reload_keeps_the_old_policy() {
    let mut ship = ship();
    let ticket = ship.admit(turn("kim"));
    let mut new_unit = TERMS.builder();
    new_unit.unit("bytes", &[], None).unwrap();
    assert!(matches!(ship.gate.reload(new_unit.finish().unwrap(), ship.now), Err(Error::Rule(_))));
    let no_ensigns = Terms { ranks: &["lieutenant", "commander"], ..TERMS }.policy();
    let kim = ship.gate.resolve("kim").unwrap();
    assert_eq!(ship.gate.reload(no_ensigns, ship.now), Err(Error::InUse(Space::Rank, kim)));
    assert!(ship.passes(ticket, MODEL));
    assert_eq!(ship.gate.policy_number(), 0);
}

#[test]
fn a_ticket_is_checked_again_with_the_origin_and_facts_that_admitted_it() {
    let mut ship = ship();
    let asked =
        Request { origin: Origin::Captain, facts: &["mentioned"], ..Request::new("wes", "build") };
    let ticket = ship.admit(asked);
    ship.reload(TERMS);
    assert!(ship.passes(ticket, MODEL));
}
