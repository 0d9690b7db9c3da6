//! Any sequence of calls gets the same answers from the gate as from the naive model.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    workticket_model::compare(script);
});
