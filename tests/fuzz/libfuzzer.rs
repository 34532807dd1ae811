//! The entry point for libFuzzer. `RESTAMP_FUZZ` names the target.

#![no_main]

mod targets;

use std::sync::LazyLock;

use libfuzzer_sys::fuzzer_mutate;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let wanted = std::env::var("RESTAMP_FUZZ").unwrap_or_default();
    targets::ALL
        .into_iter()
        .find(|(name, _)| *name == wanted)
        .expect("RESTAMP_FUZZ must name a target")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let reshaped = seed
        .is_multiple_of(2)
        .then(|| targets::reshaped(&data[..size], seed.into(), edit))
        .flatten();
    let Some(new) = reshaped.filter(|new| new.len() <= max_size) else {
        return fuzzer_mutate(data, size, max_size);
    };
    data[..new.len()].copy_from_slice(&new);
    new.len()
});

fn edit(text: &str) -> String {
    let mut bytes = [text.as_bytes(), &[0; 32]].concat();
    let room = bytes.len();
    let size = fuzzer_mutate(&mut bytes, text.len(), room);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}
