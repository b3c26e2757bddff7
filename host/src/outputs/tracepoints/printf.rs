//! The kernel's `printf`, as far as it needs nothing but its arguments.

use super::expression::Value;

const MAX_WIDTH: usize = 1024;
const MAX_TEXT_SIZE: usize = 64 << 10;

/// `None` if a conversion is unknown, or a value is missing or of the wrong kind.
pub fn format(
    mut format: &str,
    mut values: impl Iterator<Item = Option<Value>>,
    long_bits: u32,
) -> Option<String> {
    let mut text = String::new();
    while let Some((before, rest)) = format.split_once('%') {
        text += before;
        format = rest;
        text += &convert(&mut format, &mut || values.next()?, long_bits)?;
        if text.len() > MAX_TEXT_SIZE {
            return None;
        }
    }
    Some(text + format)
}

/// Takes one conversion off `format`, which starts after its `%`.
fn convert(
    format: &mut &str,
    next_value: &mut impl FnMut() -> Option<Value>,
    long_bits: u32,
) -> Option<String> {
    let flags = take(format, "-0#+ ");
    let mut count = |format: &mut &str| {
        let count = match take(format, "*0123456789") {
            "" => 0,
            "*" => next_value()?.number()?.try_into().ok()?,
            digits => digits.parse().ok()?,
        };
        Some(count).filter(|&count: &usize| count <= MAX_WIDTH)
    };
    let width = count(format)?;
    let precision = if take(format, ".").is_empty() { None } else { Some(count(format)?) };
    let bits = match take(format, "hlLzZtj") {
        "" => 32,
        "hh" => 8,
        "h" => 16,
        "l" | "z" | "Z" | "t" => long_bits,
        _ => 64,
    };
    let conversion;
    (conversion, *format) = format.split_at_checked(1)?;
    if conversion == "%" {
        return Some("%".into());
    }
    let value = next_value()?;
    let unsigned = |bits| Value::integer(value.number()?, bits, false).number();
    let alternative =
        |prefix| if flags.contains('#') && unsigned(bits) != Some(0) { prefix } else { "" };
    let (prefix, mut body) = match (conversion, &value) {
        ("s", Value::Text(text)) => {
            ("", text.chars().take(precision.unwrap_or(usize::MAX)).collect())
        }
        ("c", _) => ("", char::from(unsigned(8)? as u8).into()),
        ("u", _) => ("", unsigned(bits)?.to_string()),
        ("x", _) => (alternative("0x"), format!("{:x}", unsigned(bits)?)),
        ("X", _) => (alternative("0X"), format!("{:X}", unsigned(bits)?)),
        ("o", _) => (alternative("0"), format!("{:o}", unsigned(bits)?)),
        ("d" | "i", _) => {
            let number = Value::integer(value.number()?, bits, true).number()? as i64;
            let positive = if flags.contains('+') { "+" } else { "" };
            (if number < 0 { "-" } else { positive }, number.unsigned_abs().to_string())
        }
        ("p", _) => {
            // These ask for the pointer itself or its symbol. Other letters would follow it.
            *format = format.strip_prefix(['s', 'S', 'f', 'F', 'x', 'K']).unwrap_or(format);
            if format.starts_with(|letter: char| letter.is_ascii_alphanumeric()) {
                return None;
            }
            match unsigned(long_bits)? {
                0 => ("", "(nil)".into()),
                address => ("0x", format!("{address:x}")),
            }
        }
        _ => return None,
    };
    if conversion != "s" {
        let is_filled = flags.contains('0') && !flags.contains('-');
        let filled_digits = if is_filled { width.saturating_sub(prefix.len()) } else { 0 };
        let digits = precision.unwrap_or(filled_digits);
        body = format!("{prefix}{body:0>digits$}");
    }
    Some(if flags.contains('-') { format!("{body:<width$}") } else { format!("{body:>width$}") })
}

/// Takes the run of `letters` off the start of `format`.
fn take<'a>(format: &mut &'a str, letters: &str) -> &'a str {
    let end = format.find(|letter| !letters.contains(letter)).unwrap_or(format.len());
    let run;
    (run, *format) = format.split_at(end);
    run
}
