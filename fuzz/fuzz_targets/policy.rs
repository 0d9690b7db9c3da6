//! Any text is an error that points into it, or a policy that a gate can run and reload.

#![no_main]

use libfuzzer_sys::fuzz_target;
use workticket::Fixed;
use workticket_host::*;

fuzz_target!(|text: &str| {
    let fits_fixed_storage = Policy::compile::<Fixed<4, 16>>(text).is_ok();
    match Policy::parse(text) {
        Ok(policy) => run(policy, text),
        Err(error) => {
            assert!(!fits_fixed_storage, "{error}");
            assert!(error.line.is_none_or(|line| (1..=text.split('\n').count()).contains(&line)));
            assert!(!error.to_string().contains(['\n', '\x1b']), "{error:?} is not one plain line");
        }
    }
});

fn run(policy: Policy, text: &str) {
    let names = |space| Vec::from_iter(policy.names(space).map(String::from));
    let (ranks, kinds, accounts) = (names(Space::Rank), names(Space::Kind), names(Space::Account));
    let options =
        Options { max_tickets: 4, testing: Some(Testing::default()), ..Options::default() };
    let gate = Gate::new(policy, options).unwrap();
    let (rank, account) = (ranks.last().map(String::as_str), accounts.last().map(String::as_str));
    gate.enroll("scout", &Enrollment { rank, account, ..Default::default() }).unwrap();

    let request = |kind| Request::new("scout", kind);
    let Some(ticket) = kinds.iter().find_map(|kind| gate.admit(&request(kind)).ok()) else {
        return;
    };
    let opened = || {
        Vec::from_iter(Sink::ALL.iter().map(|&sink| ticket.check(sink, Some("read_file")).is_ok()))
    };
    let before = opened();
    gate.reload(Policy::parse(text).unwrap()).unwrap();
    assert_eq!(opened(), before, "reloading the same policy changes nothing");
}
