//! The bytes are a symbol's name, alone and after the prefix of each mangling scheme.
#![no_main]

const PREFIXES: [&str; 5] = ["", "_Z", "_R", "_D", "caml"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for prefix in PREFIXES {
        let text = xunwind_demangle::demangle(&[prefix.as_bytes(), data].concat());
        assert!(!text.contains(char::is_control), "{text:?} is not safe to show");
    }
});
