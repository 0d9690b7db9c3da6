//! Hooks run outside the lock, between two passes of the checks.

use std::sync::mpsc::channel;

use crate::*;

#[test]
fn only_a_yes_from_every_hook_passes() {
    let gate = gate();
    gate.add_hook(|_| HookVerdict::Passed).unwrap();
    gate.add_hook(|asked| match asked.request.work_item {
        Some("panic") => panic!("a bug in a hook"),
        Some(_) => HookVerdict::Denied,
        None => HookVerdict::Passed,
    })
    .unwrap();
    let codes = [Some("panic"), Some("no"), None]
        .map(|work_item| code(gate.admit(&Request { work_item, ..TURN })));
    assert_eq!(codes, [Some(Code::HookError), Some(Code::HookDenied), None]);
    assert!(gate.events(0).unwrap().iter().any(|event| event.code == Some(Code::HookError)));
}

#[test]
fn a_hook_sees_nothing_reserved_and_what_it_changes_is_checked_again() {
    let gate = gate();
    let inner = gate.clone();
    gate.add_hook(move |asked| {
        assert_eq!((tokens(&inner), inner.status().unwrap().tickets.len()), ((0, 0), 0));
        inner.stop(Some(asked.request.principal), "from a hook").unwrap();
        HookVerdict::Passed
    })
    .unwrap();
    assert_eq!(
        code(gate.admit(&Request { estimate: &[("tokens", 5)], ..TURN })),
        Some(Code::AgentStopped)
    );
    gate.close().unwrap();
}

#[test]
fn no_hook_runs_for_a_retry_an_explanation_or_a_request_already_denied() {
    let (gate, (called, calls)) = (gate(), channel());
    gate.enroll("kim", &Enrollment { callsign: Some("Harry"), ..Default::default() }).unwrap();
    gate.add_hook(move |asked| {
        called.send(asked.request.principal.to_owned()).unwrap();
        HookVerdict::Passed
    })
    .unwrap();
    let _handles = [(); 2]
        .map(|()| gate.admit(&Request { key: Some("k"), principal: "harry", ..TURN }).unwrap());
    gate.explain(&TURN).unwrap();
    gate.admit(&Request::new("kim", "build")).unwrap_err();
    assert_eq!(Vec::from_iter(calls.try_iter()), ["kim"]);
}

#[test]
fn a_shadowed_hook_blocks_nothing() {
    let gate = gate();
    gate.add_hook(|_| HookVerdict::Denied).unwrap();
    gate.set_enforced(Mode::check(Check::Hooks), false).unwrap();
    let would_deny = gate.admit(&TURN).unwrap().would_deny();
    assert_eq!(would_deny, Some(Denial { check: Check::Hooks, code: Code::HookDenied }));
}
