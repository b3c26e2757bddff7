//! C++ and Rust names as their authors wrote them.

use crate::text::printable;
use std::fmt::{self, Write};

/// A mangled name can stand for one that is exponentially longer. Past this it stays mangled.
const MAX_NAME_SIZE: usize = 64 << 10;

pub fn demangle(symbol: &[u8]) -> String {
    // A version or `@plt` is no part of the mangled name.
    let (name, suffix) = symbol.split_at(memchr::memchr(b'@', symbol).unwrap_or(symbol.len()));
    match rust(name).or_else(|| cpp(name)) {
        Some(plain) => printable(&[plain.as_bytes(), suffix].concat()).into_owned(),
        None => printable(symbol).into_owned(),
    }
}

fn rust(name: &[u8]) -> Option<String> {
    let name = str::from_utf8(name).ok()?;
    // The older scheme is valid C++ too. Its hash tells the two apart.
    let ends_in_hash = |(_, rest): (&str, &str)| rest.as_bytes().get(16) == Some(&b'E');
    let is_legacy = name.starts_with("_ZN") && name.rsplit_once("17h").is_some_and(ends_in_hash);
    if !is_legacy && !name.starts_with("_R") {
        return None;
    }
    let mut plain = Bounded::default();
    write!(plain, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(plain.0)
}

fn cpp(name: &[u8]) -> Option<String> {
    if !name.starts_with(b"_Z") {
        return None;
    }
    let parsing = cpp_demangle::ParseOptions::default().recursion_limit(192);
    let printing = cpp_demangle::DemangleOptions::new().recursion_limit(256);
    // The crate cannot read some of the types in GCC's newer names. What precedes those still serves.
    let (symbol, _) = cpp_demangle::Symbol::with_tail_and_options(name, &parsing).ok()?;
    let mut plain = Bounded::default();
    symbol.structured_demangle(&mut plain, &printing).ok()?;
    Some(with_literal_suffixes(&plain.0))
}

/// Spells `(unsigned long)32` as `32ul`, as perf, gdb and c++filt do.
fn with_literal_suffixes(name: &str) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("unsigned long)", "ul"),
        ("unsigned int)", "u"),
        ("long)", "l"),
        ("long long)", "ll"),
        ("unsigned long long)", "ull"),
    ];
    let mut pieces = name.split('(');
    let mut spelled = String::with_capacity(name.len());
    spelled.extend(pieces.next());
    for piece in pieces {
        let literal = SUFFIXES.iter().find_map(|(cast, suffix)| {
            let number = piece.strip_prefix(cast)?;
            let rest = number.trim_start_matches(|it: char| it == '-' || it.is_ascii_digit());
            (rest.len() < number.len())
                .then(|| [&number[..number.len() - rest.len()], suffix, rest])
        });
        spelled.extend(literal.unwrap_or(["(", piece, ""]));
    }
    spelled
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_SIZE { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme() {
        for (mangled, plain) in [
            ("_ZN3ast4makeEi", "ast::make(int)"),
            ("_ZN3ast4makeEi.cold", "ast::make(int) [clone .cold]"),
            ("_Z1fILm32ELln1EEvm", "void f<32ul, -1l>(unsigned long)"),
            (
                "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXntsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<int*, int>",
            ),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("free@@GLIBC_2.2.5", "free@@GLIBC_2.2.5"),
            ("_Zbroken\n", "_Zbroken\\n"),
        ] {
            assert_eq!(demangle(mangled.as_bytes()), plain);
        }
    }
}
