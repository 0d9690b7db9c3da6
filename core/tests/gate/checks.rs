//! Each check alone, and their order.

use crate::ship::*;

fn with_hooks(ship: &mut Ship, request: Request, hooks: HookVerdict) -> Outcome {
    ship.gate.decide_prepared(&ship.gate.prepare(&request), hooks, ship.now).unwrap()
}

#[test]
fn the_first_failure_wins_in_the_pinned_order() {
    let mut ship = ship();
    ship.enroll("kim", Enrollment { state: Some("suspended"), ..Default::default() });
    ship.stop("kim");
    ship.gate.stop_vessel("drill", ship.now);
    let mut request = Request {
        origin: Origin::FederationPeer,
        scope: Some(&["shell"]),
        estimate: &[("tokens", 5000)],
        ..Request::new("kim", "patrol")
    };
    let order = [
        (Check::VesselStop, Code::VesselStopped),
        (Check::AgentStop, Code::AgentStopped),
        (Check::Lifecycle, Code::LifecycleInactive),
        (Check::Identity, Code::PeerNotAdmitted),
        (Check::Agency, Code::AgencyInsufficient),
        (Check::Scope, Code::ScopeNotGranted),
        (Check::Budget, Code::BudgetExhausted),
        (Check::Hooks, Code::HookDenied),
    ];
    let explained = ship.gate.explain(&request, ship.now).unwrap();
    assert_eq!(explained, order.map(|(check, code)| (check, Some(code)))[..7]);
    for (check, code) in order {
        let outcome = with_hooks(&mut ship, request, HookVerdict::Denied);
        assert_eq!(outcome, Outcome::Denied(Denial { check, code }));
        match check {
            Check::VesselStop => assert!(ship.gate.lift_vessel(ship.now)),
            Check::AgentStop => assert!(ship.lift("kim")),
            Check::Lifecycle => {
                ship.enroll("kim", Enrollment { state: Some("active"), ..Default::default() })
            }
            Check::Identity => request.facts = &["peer_admitted"],
            Check::Agency => request.kind = "turn",
            Check::Scope => request.scope = None,
            _ => request.estimate = &[],
        }
    }
    ship.admit(request);
}

#[test]
fn a_vessel_stop_spares_only_essential_system_principals() {
    let mut ship = ship();
    let tickets = ["una", "system:cron", "system:computer"].map(|name| ship.admit(turn(name)));
    let helper = ship.admit(under(tickets[2], turn("kim")));
    assert_eq!(
        ship.gate.stop_vessel("drill", ship.now),
        Stopped { known: true, enforced: true, revoked: 3 }
    );
    assert_eq!(tickets.map(|ticket| ship.passes(ticket, MODEL)), [false, false, true]);
    assert_eq!(ship.check(helper, MODEL), Err(Code::TicketRevoked));
    assert_eq!(ship.denied(turn("system:cron")), Code::VesselStopped);
    ship.admit(turn("system:computer"));
    ship.stop("system:computer");
    assert_eq!(ship.denied(turn("system:computer")), Code::AgentStopped);
}

#[test]
fn identity_names_each_way_to_mean_no_one_principal() {
    let mut ship = ship();
    for id in ["kim", "wes"] {
        ship.enroll(id, Enrollment { aliases: Some(&["scout"]), ..Default::default() });
    }
    assert_eq!(ship.denial(turn("nobody")), (Check::Identity, Code::IdentityUnresolved));
    assert_eq!(ship.denial(turn("")), (Check::Identity, Code::IdentityUnresolved));
    assert_eq!(ship.denial(turn("scout")), (Check::Identity, Code::IdentityAmbiguous));
    assert_eq!(ship.denial(turn("system:other")), (Check::Identity, Code::SystemPrincipalUnlisted));
}

#[test]
fn a_peer_needs_the_hosts_verdict_and_no_other_fact_will_do() {
    let mut ship = ship();
    ship.enroll("did:web:enterprise", rank("ensign"));
    let request = Request { origin: Origin::FederationPeer, ..turn("did:web:enterprise") };
    assert_eq!(ship.denied(Request { facts: &["mentioned"], ..request }), Code::PeerNotAdmitted);
    ship.admit(Request { facts: &["peer_admitted"], ..request });
}

#[test]
fn a_rule_needs_its_rank_or_higher_its_origin_and_all_its_facts() {
    let mut ship = ship();
    let asked =
        Request { origin: Origin::Captain, facts: &["mentioned"], ..Request::new("wes", "build") };
    ship.admit(asked);
    ship.escalate(Request { origin: Origin::Agent, ..asked });
    ship.escalate(Request { facts: &[], ..asked });
    assert_eq!(ship.denied(Request { principal: "kim", ..asked }), Code::AgencyInsufficient);
    ship.admit(Request::new("una", "patrol"));
    assert_eq!(ship.denied(Request::new("system:computer", "patrol")), Code::AgencyInsufficient);
}

#[test]
fn an_empty_allow_list_and_escalate_alone_admit_nobody() {
    let mut policy = TERMS.builder();
    policy.kind("never", &KindSpec { allow: Some(&[]), ..Default::default() }).unwrap();
    policy
        .kind("ask", &KindSpec { escalate: Some(&[RuleSpec::default()]), ..Default::default() })
        .unwrap();
    let mut ship = Ship::new(policy.finish().unwrap(), 4, &config());
    assert_eq!(ship.denied(Request::new("una", "never")), Code::AgencyInsufficient);
    ship.escalate(Request::new("una", "ask"));
}

#[test]
fn scope_is_the_ranks_and_the_principals_own_grants() {
    let mut ship = ship();
    assert_eq!(
        ship.denied(Request { scope: Some(&["web"]), ..turn("kim") }),
        Code::ScopeNotGranted
    );
    assert_eq!(
        ship.denied(Request { scope: Some(&["evaluator"]), ..turn("una") }),
        Code::ScopeNotGranted
    );
    ship.admit(Request { scope: Some(&["think", "web"]), ..turn("una") });
    ship.enroll("kim", Enrollment { grants: Some(&["web"]), ..Default::default() });
    ship.admit(Request { scope: Some(&["think", "web"]), ..turn("kim") });
}

#[test]
fn clearance_is_the_principals_or_lower() {
    let mut ship = ship();
    let secret = Request { clearance: Some("secret"), ..turn("una") };
    assert_eq!(ship.denial(secret), (Check::Scope, Code::ClearanceInsufficient));
    ship.enroll("una", Enrollment { clearance: Some("secret"), ..Default::default() });
    ship.admit(secret);
    ship.admit(Request { clearance: Some("public"), ..secret });
}

#[test]
fn an_account_is_the_principals_own_or_beneath_it() {
    let mut ship = ship();
    ship.admit(Request { account: Some("lab"), ..turn("kim") });
    ship.enroll("kim", Enrollment { account: Some("lab"), ..Default::default() });
    assert_eq!(
        ship.denied(Request { account: Some("crew"), ..turn("kim") }),
        Code::ScopeNotGranted
    );
    assert_eq!(
        ship.denied(Request { account: Some("crew"), ..turn("system:cron") }),
        Code::ScopeNotGranted
    );
}

#[test]
fn a_failed_hook_denies_and_reserves_nothing() {
    let mut ship = ship();
    let request = Request { estimate: &[("tokens", 100)], ..turn("kim") };
    let denial = Denial { check: Check::Hooks, code: Code::HookError };
    assert_eq!(with_hooks(&mut ship, request, HookVerdict::Failed), Outcome::Denied(denial));
    assert_eq!(ship.tokens("crew"), (0, 0));
}

#[test]
fn hooks_are_needed_only_where_they_could_change_the_outcome() {
    let mut ship = ship();
    let keyed = Request { key: Some("k"), ..turn("kim") };
    ship.admit(keyed);
    let requests = [turn("kim"), Request::new("wes", "build"), turn("nobody"), keyed];
    assert_eq!(
        requests.map(|request| ship.gate.needs_hooks(&request, ship.now)),
        [true, true, false, false]
    );
}

#[test]
fn an_undeclared_name_is_an_error_and_never_a_verdict() {
    let mut ship = ship();
    let base = turn("nobody");
    for (space, request) in [
        (Space::Kind, Request { kind: "x", ..base }),
        (Space::Class, Request { scope: Some(&["x"]), ..base }),
        (Space::Clearance, Request { clearance: Some("x"), ..base }),
        (Space::Account, Request { account: Some("x"), ..base }),
        (Space::Unit, Request { estimate: &[("x", 1)], ..base }),
        (Space::Unit, Request { cap: &[("x", Limit::of(1))], ..base }),
        (Space::Fact, Request { facts: &["x"], ..base }),
    ] {
        assert_eq!(ship.gate.decide(&request, ship.now), Err(Error::Undeclared(space, "x")));
    }
    assert_eq!(
        ship.gate.enroll("new", &rank("x"), ship.now),
        Err(Error::Undeclared(Space::Rank, "x"))
    );
    assert_eq!(ship.gate.counts(), Counts::default());
}

#[test]
fn explain_changes_nothing() {
    let mut ship = ship();
    ship.events();
    let request = Request { estimate: &[("tokens", 10)], ..Request::new("wes", "build") };
    let verdicts = ship.gate.explain(&request, ship.now).unwrap();
    assert_eq!(verdicts[4], (Check::Agency, Some(Code::ApprovalRequired)));
    assert_eq!(
        (ship.events(), ship.gate.pending().count(), ship.tokens("crew")),
        (vec![], 0, (0, 0))
    );
}

#[test]
fn a_prepared_request_follows_its_name_to_a_new_owner() {
    let mut ship = ship();
    ship.enroll("una", Enrollment { aliases: Some(&["chief"]), ..Default::default() });
    let request = Request::new("chief", "patrol");
    let prepared = ship.gate.prepare(&request);
    ship.enroll("chief", rank("ensign"));
    let denial = Denial { check: Check::Agency, code: Code::AgencyInsufficient };
    assert_eq!(
        ship.gate.decide_prepared(&prepared, HookVerdict::Passed, ship.now),
        Ok(Outcome::Denied(denial))
    );
}

#[test]
fn a_parent_that_claims_to_need_approval_does_not_reach_the_inbox() {
    let mut ship = ship();
    let forged = under(Ticket::stand_in(Code::ApprovalRequired), turn("kim"));
    assert_eq!(ship.denial(forged), (Check::Scope, Code::ApprovalRequired));
}
