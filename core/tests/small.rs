//! The core without its default features, as firmware has it. `make test-small` runs these.

#![cfg(not(any(feature = "ipv6", feature = "unicode-callsigns")))]

use workticket::*;

/// No room for accounts, approvals, keys or work items.
type Bare<'a> = Fixed<'a, 4, 0, 1, 2, 4, 8, 4, 0>;

#[test]
fn what_was_left_out_is_refused() -> Result<(), Error<'static>> {
    let mut policy = PolicyBuilder::<Bare>::new();
    policy.rank("ensign")?;
    policy.class("web", false)?;
    policy.pattern("web", Sink::Egress, "*")?;
    assert!(policy.pattern("web", Sink::Egress, "::1").is_err());
    policy.grant("ensign", "web")?;
    policy.kind("turn", &KindSpec::default())?;
    let everyone = &[RuleSpec { rank: None, origin: None, facts: &[] }];
    policy.kind("build", &KindSpec { escalate: Some(everyone), ..KindSpec::default() })?;
    let (slots, now) = ([const { Slot::new() }; 4], Now::default());
    let mut gate = Gate::new(policy.finish()?, &slots[..], (), &Config::new([7; 32]), now)?;

    let named =
        |name| Enrollment { rank: Some("ensign"), callsign: Some(name), ..Default::default() };
    assert!(matches!(gate.enroll("kim", &named("Zoë"), now), Err(Error::Invalid("Zoë", _))));
    gate.enroll("kim", &named("Zoe"), now)?;

    let turn = Request::new("ZOE", "turn");
    let Outcome::Admitted(admitted) = gate.decide(&turn, now)? else { panic!("kim may work") };
    let mut reach =
        |host| gate.check(Some(admitted.ticket), &Effect::named(Sink::Egress, host), now);
    assert_eq!([reach("example.org"), reach("::1")], [Ok(()), Err(Code::TicketOutOfScope)]);

    assert!(matches!(gate.decide(&Request { key: Some("k"), ..turn }, now), Err(Error::Full(_))));
    for request in [Request { work_item: Some("w"), ..turn }, Request::new("kim", "build")] {
        let outcome = gate.decide(&request, now)?;
        assert!(matches!(outcome, Outcome::Denied(Denial { check: Check::Capacity, .. })));
    }
    Ok(())
}
