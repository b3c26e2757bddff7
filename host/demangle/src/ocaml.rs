//! OCaml's names: `caml`, the module's path, and the function with its stamp.

use crate::input::Input;

pub fn demangle(mangled: &str) -> Option<String> {
    let mut input = Input(mangled.strip_prefix("caml")?);
    input.peek(0).is_ascii_uppercase().then_some(())?;
    let (mut text, mut has_module) = (Vec::new(), false);
    while !input.0.is_empty() {
        if let Some(byte) = escaped_byte(&mut input) {
            text.push(byte);
        } else if input.one_of(&[("__", ()), (".", ()), ("$", ())]).is_some() {
            // The separator has changed twice since OCaml 5.0.
            text.push(b'.');
            has_module = true;
        } else {
            text.extend(input.take(1)?.bytes());
        }
    }
    String::from_utf8(text).ok().filter(|_| has_module)
}

/// `$xx`, or `$$xx` where `$` is the separator. Letters and digits are never escaped, which tells
/// `$3e` from the start of `$add`.
fn escaped_byte(input: &mut Input<'_>) -> Option<u8> {
    let mut ahead = *input;
    ahead.expect("$")?;
    let is_doubled = ahead.eat("$");
    let byte = u8::from_str_radix(ahead.take(2)?, 16).ok()?;
    (is_doubled || byte.is_ascii_punctuation() || byte == b' ').then(|| *input = ahead)?;
    Some(byte)
}
