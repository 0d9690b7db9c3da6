//! No text but the seal itself unseals, and only for its own audience.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use workticket::*;

const AUDIENCE: &str = "files";
const NOW: Now = Now { monotonic: 0, utc: 0 };

type Small<'a> = Fixed<'a, 2, 2>;

static KEY: LazyLock<SealKey> = LazyLock::new(|| SealKey::new(&[9; 32]));

fuzz_target!(|data: &[u8]| {
    let mut policy = PolicyBuilder::<Small>::new();
    policy.rank("crew").unwrap();
    policy.kind("run", &KindSpec::default()).unwrap();
    let slots = [const { Slot::new() }; 2];
    let config = Config::new([7; 32]);
    let mut gate = Gate::new(policy.finish().unwrap(), &slots[..], (), &config, NOW).unwrap();
    gate.enroll("scout", &Enrollment { rank: Some("crew"), ..Default::default() }, NOW).unwrap();
    let Ok(Outcome::Admitted(admitted)) = gate.decide(&Request::new("scout", "run"), NOW) else {
        panic!("anyone may run")
    };
    let seal = gate.seal(&KEY, admitted.ticket, AUDIENCE, NOW).unwrap();
    let seal = seal.as_str().as_bytes();
    let verdict = |is_authentic| match is_authentic {
        true => Ok(admitted),
        false => Err(SealError::Refused(Code::TicketUnknown)),
    };

    // The input is tried as a seal, as changes to the real one, and as an audience.
    let mut altered = seal.to_vec();
    altered.iter_mut().rev().zip(data).for_each(|(byte, change)| *byte ^= change);
    for text in [data, &altered] {
        assert_eq!(gate.unseal(&KEY, text, AUDIENCE, NOW), verdict(text == seal));
    }
    if let (Ok(audience), 1..=limits::NAME_BYTES) = (str::from_utf8(data), data.len()) {
        assert_eq!(gate.unseal(&KEY, seal, audience, NOW), verdict(audience == AUDIENCE));
    }
});
