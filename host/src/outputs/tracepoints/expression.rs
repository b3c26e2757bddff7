//! The arguments of a `print fmt`, and their values for one sample.

use super::{Field, ReadField};
use std::fmt;
use xunwind_model::wire::Cursor;

#[derive(Clone)]
pub enum Value {
    Signed(i64),
    Unsigned(u64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    /// The number in the low `bits` of `value`.
    pub fn integer(value: u64, bits: u32, is_signed: bool) -> Self {
        let raised = value << (64 - bits);
        if is_signed {
            Self::Signed(raised as i64 >> (64 - bits))
        } else {
            Self::Unsigned(raised >> (64 - bits))
        }
    }

    pub fn number(&self) -> Option<u64> {
        match *self {
            Self::Signed(number) => Some(number as u64),
            Self::Unsigned(number) => Some(number),
            Self::Text(_) | Self::Bytes(_) => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(number) => number.fmt(out),
            Self::Unsigned(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
            Self::Bytes(bytes) => write!(out, "ARRAY{bytes:02x?}"),
        }
    }
}

/// Fields are named by their index.
pub enum Expression {
    Constant(Value),
    Field(usize),
    Element(usize, Box<Self>),
    Cast {
        bits: u32,
        is_signed: bool,
        value: Box<Self>,
    },
    Binary(&'static str, Box<[Self; 2]>),
    Choice(Box<[Self; 3]>),
    /// `__print_flags` has a separator, and `__print_symbolic` none.
    Names {
        value: Box<Self>,
        separator: Option<String>,
        names: Vec<(u64, String)>,
    },
}

impl Expression {
    pub fn evaluate(&self, fields: &[Field], raw: Cursor<'_>) -> Option<Value> {
        let value = |part: &Self| part.evaluate(fields, raw);
        let number = |part: &Self| value(part)?.number();
        match self {
            Self::Constant(constant) => Some(constant.clone()),
            Self::Field(index) => fields.get(*index)?.read(raw),
            Self::Element(index, element) => fields.get(*index)?.element(raw, number(element)?),
            Self::Cast { bits, is_signed, value } => {
                Some(Value::integer(number(value)?, *bits, *is_signed))
            }
            Self::Binary(operator, parts) => binary(operator, value(&parts[0])?, value(&parts[1])?),
            Self::Choice(parts) => {
                let [condition, if_true, if_false] = &**parts;
                if number(condition)? != 0 { value(if_true) } else { value(if_false) }
            }
            Self::Names { value, separator, names } => {
                Some(Value::Text(named(number(value)?, separator.as_deref(), names)))
            }
        }
    }
}

fn binary(operator: &str, left: Value, right: Value) -> Option<Value> {
    let is_signed = matches!((&left, &right), (Value::Signed(_), Value::Signed(_)));
    let widen = |number: u64| if is_signed { i128::from(number as i64) } else { number.into() };
    let (a, b) = (widen(left.number()?), widen(right.number()?));
    let shift = u32::try_from(b).ok().filter(|&shift| shift < 64);
    let result = match operator {
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "+" => a + b,
        "-" => a - b,
        "<<" => a << shift?,
        ">>" => a >> shift?,
        "&" => a & b,
        "^" => a ^ b,
        "|" => a | b,
        "<" => (a < b).into(),
        ">" => (a > b).into(),
        "<=" => (a <= b).into(),
        ">=" => (a >= b).into(),
        "==" => (a == b).into(),
        "!=" => (a != b).into(),
        "&&" => (a != 0 && b != 0).into(),
        "||" => (a != 0 || b != 0).into(),
        _ => return None,
    };
    Some(Value::integer(result as u64, 64, is_signed))
}

fn named(mut value: u64, separator: Option<&str>, names: &[(u64, String)]) -> String {
    let Some(separator) = separator else {
        let found = names.iter().find(|(number, _)| *number == value);
        return found.map_or_else(|| format!("{value:#x}"), |(_, name)| name.clone());
    };
    let mut parts = Vec::new();
    for (mask, name) in names {
        if *mask != 0 && value & mask == *mask {
            value &= !mask;
            parts.push(name.clone());
        }
    }
    if value != 0 {
        parts.push(format!("{value:#x}"));
    }
    parts.join(separator)
}
