//! Run records, separated by NUL, get printable errors or a summary that ignores their order.
//!
//! Seed the corpus with the two `bench/` files of `context/tests/data/make_context_fixture.py`,
//! joined by a NUL.
#![no_main]

use workticket_context::{Error, Run, Summary};

fn summaries(bytes: &[u8]) -> Result<[String; 2], Error> {
    let mut runs = bytes.split(|byte| *byte == 0).map(Run::parse).collect::<Result<Vec<_>, _>>()?;
    let forward = Summary::new(&runs, "")?;
    runs.reverse();
    Ok([forward, Summary::new(&runs, "").unwrap()].map(|s| serde_json::to_string(&s).unwrap()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match summaries(bytes) {
    Ok([forward, backward]) => assert_eq!(forward, backward),
    Err(error) => {
        let message = error.to_string();
        assert!(message.len() < 2000 && !message.contains(char::is_control), "{message:?}");
    }
});
