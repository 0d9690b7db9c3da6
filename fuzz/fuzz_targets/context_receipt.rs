//! Any bytes are a receipt, however it is spelled, or get one short and printable error.
//!
//! Seed the corpus with the `receipt.json` of `context/tests/data/make_context_fixture.py`.
#![no_main]

use workticket_context::Receipt;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match Receipt::parse(bytes) {
    Ok(receipt) => {
        let json: serde_json::Value = serde_json::from_slice(bytes).unwrap();
        let respelled = Receipt::parse(json.to_string().as_bytes()).unwrap();
        assert_eq!(format!("{receipt:?}"), format!("{respelled:?}"));
    }
    Err(error) => {
        let message = error.to_string();
        assert!(message.len() < 2000 && !message.contains(char::is_control), "{message:?}");
    }
});
