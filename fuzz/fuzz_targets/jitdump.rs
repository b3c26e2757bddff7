#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| _ = xunwind::fuzzing::jitdump(data));
