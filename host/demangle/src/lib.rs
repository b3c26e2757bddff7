//! C++, Rust, D and OCaml names as their authors wrote them.
#![deny(missing_docs)]

mod dlang;
mod input;
mod itanium;
mod ocaml;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};
use xunwind_model::text::printable;

/// A mangled name can stand for one that is exponentially longer. Past this it stays mangled.
const MAX_NAME_SIZE: usize = 64 << 10;
/// A name that nests deeper than this stays mangled too, so that the stack cannot overflow.
const MAX_DEPTH: usize = 384;
/// The length of the hash that ends a name of Rust's older scheme.
const RUST_HASH_DIGITS: usize = 16;

/// The readable form of a symbol's name, as one line of text that is safe to show.
///
/// A name is returned as it is, but for its control characters, if it is not mangled, is damaged, or
/// would be too long or too deeply nested.
///
/// ```
/// # use xunwind_demangle::*;
/// assert_eq!(demangle(b"_ZN3ast4makeEi"), "ast::make(int)");
/// assert_eq!(demangle(b"main"), "main");
/// ```
pub fn demangle(symbol: &[u8]) -> String {
    // `@plt` is no part of the mangled name.
    let name_size = memchr::memchr(b'@', symbol).unwrap_or(symbol.len());
    let (name, suffix) = symbol.split_at(name_size);
    let name = str::from_utf8(name).ok().filter(|name| name.len() <= MAX_NAME_SIZE);
    let schemes = [rust, itanium::demangle, dlang::demangle, ocaml::demangle];
    match name.and_then(|name| schemes.iter().find_map(|scheme| scheme(name))) {
        Some(text) => printable(&[text.as_bytes(), suffix].concat()).into_owned(),
        None => printable(symbol).into_owned(),
    }
}

fn rust(name: &str) -> Option<String> {
    // The older scheme is valid C++ too. Its hash tells the two apart.
    let ends_in_hash =
        |(_, rest): (&str, &str)| rest.as_bytes().get(RUST_HASH_DIGITS) == Some(&b'E');
    let is_legacy = name.starts_with("_ZN") && name.rsplit_once("17h").is_some_and(ends_in_hash);
    if !is_legacy && !name.starts_with("_R") {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

/// A string that refuses to grow past [`MAX_NAME_SIZE`].
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_SIZE { Err(fmt::Error) } else { Ok(()) }
    }
}
