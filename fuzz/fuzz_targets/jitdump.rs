#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    xunwind::fuzzing::jitdump(data);
});
