//! OCaml's names: `caml`, the module's path, and the function with its stamp.

use crate::input::Input;

pub fn demangle(mangled: &str) -> Option<String> {
    let mut input = Input(mangled.strip_prefix("caml")?);
    // A module's name starts with a capital, which the runtime's own `caml_` functions lack.
    if !input.peek(0).is_ascii_uppercase() {
        return None;
    }
    let mut text = Vec::new();
    let mut has_module = false;
    while !input.0.is_empty() {
        if let Some(byte) = escaped_byte(&mut input) {
            text.push(byte);
        } else if input.eat("__") || input.eat(".") || input.eat("$") {
            // The separator has changed twice since OCaml 5.0.
            text.push(b'.');
            has_module = true;
        } else {
            text.extend(input.take(1)?.bytes());
        }
    }
    if !has_module {
        return None;
    }
    String::from_utf8(text).ok()
}

/// `$xx`, or `$$xx` where `$` is the separator. Letters and digits are never escaped, which tells
/// `$3e` from the start of `$add`.
fn escaped_byte(input: &mut Input<'_>) -> Option<u8> {
    let mut ahead = *input;
    if !ahead.eat("$") {
        return None;
    }
    let is_doubled = ahead.eat("$");
    let byte = u8::from_str_radix(ahead.take(2)?, 16).ok()?;
    let is_escape = is_doubled || byte.is_ascii_punctuation() || byte == b' ';
    if !is_escape {
        return None;
    }
    *input = ahead;
    Some(byte)
}
