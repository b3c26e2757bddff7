//! Reading a `print fmt`: a C format string, then its arguments with their macros expanded.

use super::Field;
use super::expression::{Expression, Value};
use xunwind_model::wire::Cursor;

/// Bounds the recursion of parsing and evaluating.
const MAX_DEPTH: u32 = 200;

/// With their precedence. An operator comes before those that are a prefix of it.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1), ("&&", 2), ("|", 3), ("^", 4), ("&", 5), ("==", 6), ("!=", 6), ("<<", 8), (">>", 8),
    ("<=", 7), (">=", 7), ("<", 7), (">", 7), ("+", 9), ("-", 9), ("*", 10), ("/", 10), ("%", 10),
];

/// Whether a table names the bits of a value or the whole of it.
enum Table {
    Flags,
    Symbols,
}

/// `None` if it uses anything that only the kernel could work out.
pub fn parse(text: &str, fields: &[Field], long_bits: u32) -> Option<(String, Vec<Expression>)> {
    let mut parser = Parser { rest: text, fields, long_bits };
    let (format, mut arguments) = (parser.string()?, Vec::new());
    while parser.accept(",") {
        arguments.push(parser.expression(0)?);
    }
    parser.rest.trim().is_empty().then_some((format, arguments))
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a str,
    fields: &'a [Field],
    long_bits: u32,
}

impl<'a> Parser<'a> {
    /// Takes `token` if it comes next.
    fn accept(&mut self, token: &str) -> bool {
        self.require(token).is_some()
    }

    /// Takes `token` and returns it. `None` if something else comes next.
    fn require<'t>(&mut self, token: &'t str) -> Option<&'t str> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(token)
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let word;
        (word, self.rest) = text.split_at(end.unwrap_or(text.len()));
        (!word.is_empty()).then_some(word)
    }

    /// One or more adjacent literals.
    fn string(&mut self) -> Option<String> {
        let mut text = self.quoted('"')?;
        while let Some(more) = self.quoted('"') {
            text += &more;
        }
        Some(text)
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut letters = self.rest.trim_start().strip_prefix(quote)?.chars();
        let mut text = String::new();
        loop {
            text.push(match letters.next()? {
                '\\' => match letters.next()? {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                },
                letter if letter == quote => break,
                letter => letter,
            });
        }
        self.rest = letters.as_str();
        Some(text)
    }

    fn expression(&mut self, depth: u32) -> Option<Expression> {
        let condition = self.binary(1, depth + 1)?;
        if !self.accept("?") {
            return Some(condition);
        }
        let yes = self.expression(depth + 1)?;
        self.require(":")?;
        let no = self.expression(depth + 1)?;
        Some(Expression::Choice([condition, yes, no].into()))
    }

    fn binary(&mut self, weakest: u8, mut depth: u32) -> Option<Expression> {
        let mut left = self.operand(depth)?;
        loop {
            let next =
                OPERATORS.iter().find(|(operator, _)| self.rest.trim_start().starts_with(operator));
            let Some(&(operator, precedence)) =
                next.filter(|(_, precedence)| *precedence >= weakest)
            else {
                return Some(left);
            };
            self.accept(operator);
            depth += 1;
            left = Expression::Binary(operator, [left, self.binary(precedence + 1, depth)?].into());
        }
    }

    fn operand(&mut self, depth: u32) -> Option<Expression> {
        let constant = |number| Expression::Constant(Value::Signed(number));
        if depth > MAX_DEPTH {
            return None;
        }
        // Each unary operator is a binary one with a constant on its left.
        for (sign, operator, left) in [("-", "-", 0), ("~", "^", -1), ("!", "==", 0)] {
            if self.accept(sign) {
                let parts = [constant(left), self.operand(depth + 1)?];
                return Some(Expression::Binary(operator, parts.into()));
            }
        }
        if let Some((bits, is_signed)) = self.cast() {
            return Some(Expression::Cast {
                bits,
                is_signed,
                value: self.operand(depth + 1)?.into(),
            });
        }
        if self.accept("(") {
            let inner = self.expression(depth)?;
            self.require(")")?;
            return Some(inner);
        }
        if let Some(text) = self.string() {
            return Some(Expression::Constant(Value::Text(text)));
        }
        if let Some(letter) = self.quoted('\'') {
            return Some(constant(letter.bytes().next()?.into()));
        }
        match self.word()? {
            "REC" => self.member(depth),
            "__get_str" | "__get_rel_str" => {
                self.require("(")?;
                let field = self.field()?;
                self.require(")")?;
                Some(Expression::Field(field))
            }
            "__print_flags" => self.names(Table::Flags, depth),
            "__print_symbolic" => self.names(Table::Symbols, depth),
            word => number(word).map(Expression::Constant),
        }
    }

    /// A cast's width and signedness. Any parenthesized run of names is taken for a type.
    fn cast(&mut self) -> Option<(u32, bool)> {
        let mut ahead = *self;
        ahead.require("(")?;
        let words: Vec<_> = std::iter::from_fn(|| ahead.word()).collect();
        let mut is_pointer = false;
        while ahead.accept("*") {
            is_pointer = true;
        }
        if number(words.first()?).is_some() {
            return None;
        }
        ahead.require(")")?;
        *self = ahead;
        let has = |name| words.contains(&name);
        let last = words.last()?.trim_start_matches('_');
        let bits = match last.strip_prefix(['u', 's']) {
            _ if is_pointer => self.long_bits,
            Some(bits @ ("8" | "16" | "32" | "64")) => bits.parse().ok()?,
            _ if has("char") => 8,
            _ if has("short") => 16,
            _ if words.iter().filter(|word| **word == "long").count() == 1 => self.long_bits,
            _ if !has("long") && (has("int") || has("unsigned")) => 32,
            _ => 64,
        };
        let is_signed = ["char", "short", "int", "long", "s8", "s16", "s32", "s64"].contains(&last);
        Some((bits, is_signed && !is_pointer && !has("unsigned")))
    }

    fn field(&mut self) -> Option<usize> {
        let name = self.word()?;
        self.fields.iter().position(|field| field.name == name)
    }

    fn member(&mut self, depth: u32) -> Option<Expression> {
        self.require("->")?;
        let field = self.field()?;
        if !self.accept("[") {
            return Some(Expression::Field(field));
        }
        let index = self.expression(depth)?;
        self.require("]")?;
        Some(Expression::Element(field, index.into()))
    }

    /// Reads `(value, ["separator",] {number, "name"}, ...)`.
    fn names(&mut self, table: Table, depth: u32) -> Option<Expression> {
        self.require("(")?;
        let value = self.expression(depth)?.into();
        let separator = match table {
            Table::Flags => {
                self.require(",")?;
                Some(self.string()?)
            }
            Table::Symbols => None,
        };
        let mut names = Vec::new();
        while self.accept(",") {
            self.require("{")?;
            // A list may end in an entry without a name.
            if self.accept("}") {
                continue;
            }
            let number = self.expression(depth)?;
            self.require(",")?;
            let name = self.expression(depth)?;
            if let Expression::Constant(Value::Text(name)) = name {
                names.push((number.evaluate(&[], Cursor::new(&[], false))?.number()?, name));
            }
            self.require("}")?;
        }
        self.require(")")?;
        Some(Expression::Names { value, separator, names })
    }
}

fn number(word: &str) -> Option<Value> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let number = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some(Value::integer(number.ok()?, 64, !word.contains(['u', 'U'])))
}
