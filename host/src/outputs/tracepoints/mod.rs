//! The fields of tracepoint samples, by the formats that perf copies from the kernel.

mod expression;
mod parser;
mod printf;

use expression::{Expression, Value};
use xunwind_formats::perf::tracing_data::{DataModel, Field, Format, Shape};
use xunwind_model::text::printable;
use xunwind_model::wire::{Cursor, until_nul};

pub struct Tracepoint {
    model: DataModel,
    fields: Vec<Field>,
    /// The format string and its arguments, if all of them are understood.
    print: Option<(String, Vec<Expression>)>,
}

impl Tracepoint {
    pub fn new(Format { fields, print, .. }: Format<'_>, model: DataModel) -> Self {
        Self { model, print: parser::parse(print, &fields, model.long_bits), fields }
    }

    /// As the kernel would print the sample, or else `name=value` for each field.
    pub fn text(&self, raw: &[u8]) -> String {
        let formatted = self.print.as_ref().and_then(|(format, arguments)| {
            let values =
                arguments.iter().map(|argument| argument.evaluate(&self.fields, self.cursor(raw)));
            printf::format(format, values, self.model.long_bits)
        });
        let text = formatted.unwrap_or_else(|| {
            let pairs = self.own_values(raw).map(|(name, value)| format!("{name}={value}"));
            pairs.collect::<Vec<_>>().join(" ")
        });
        printable(text.trim_end_matches('\n').as_bytes()).into_owned()
    }

    pub fn values(&self, raw: &[u8]) -> serde_json::Map<String, serde_json::Value> {
        let json = |value| match value {
            Value::Signed(number) => number.into(),
            Value::Unsigned(number) => number.into(),
            other => printable(other.to_string().as_bytes()).into(),
        };
        self.own_values(raw).map(|(name, value)| (name.into(), json(value))).collect()
    }

    /// Without the fields that every tracepoint has.
    fn own_values(&self, raw: &[u8]) -> impl Iterator<Item = (&str, Value)> {
        let own = self.fields.iter().filter(|field| !field.name.starts_with("common_"));
        own.filter_map(move |field| Some((field.name.as_str(), field.read(self.cursor(raw))?)))
    }

    fn cursor<'a>(&self, raw: &'a [u8]) -> Cursor<'a> {
        Cursor::new(raw, self.model.big_endian)
    }
}

/// Reading a field out of a sample's raw data.
trait ReadField {
    fn read(&self, raw: Cursor<'_>) -> Option<Value>;
    fn element(&self, raw: Cursor<'_>, index: u64) -> Option<Value>;
    fn number(&self, place: Cursor<'_>, size: u16) -> Option<Value>;
}

impl ReadField for Field {
    fn read(&self, raw: Cursor<'_>) -> Option<Value> {
        let mut own = raw.at(self.offset.into());
        let bytes = match self.shape {
            Shape::Number if matches!(self.size, 1 | 2 | 4 | 8) => {
                return self.number(own, self.size);
            }
            Shape::Array { .. } if self.size == 0 => own.rest,
            Shape::Number | Shape::Array { .. } => own.bytes(self.size.into())?,
            Shape::Elsewhere { is_relative } => {
                let place = own.u32()?;
                let base = if is_relative { own } else { raw };
                base.at(place as usize & 0xffff).bytes((place >> 16).into())?
            }
        };
        if self.is_text {
            Some(Value::Text(String::from_utf8_lossy(until_nul(bytes)).into()))
        } else {
            Some(Value::Bytes(bytes.into()))
        }
    }

    fn element(&self, raw: Cursor<'_>, index: u64) -> Option<Value> {
        let Shape::Array { count } = self.shape else { return None };
        let index = u16::try_from(index).ok().filter(|&index| index < count)?;
        let size = self.size / count;
        self.number(raw.at(self.offset.into()).at((index * size).into()), size)
    }

    fn number(&self, mut place: Cursor<'_>, size: u16) -> Option<Value> {
        let size = u8::try_from(size).ok().filter(|size| (1..=8).contains(size))?;
        Some(Value::integer(place.uint(size)?, 8 * u32::from(size), self.is_signed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: &str = "name: test\nID: 7\nformat:\n\
        \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
        \tfield:char comm[4];\toffset:2;\tsize:4;\tsigned:0;\n\
        \tfield:short delta;\toffset:6;\tsize:2;\tsigned:1;\n\
        \tfield:__data_loc char[] path;\toffset:8;\tsize:4;\tsigned:0;\n\
        \tfield:u8 pair[2];\toffset:12;\tsize:2;\tsigned:0;\n\
        \tfield:u16 state;\toffset:14;\tsize:2;\tsigned:0;\n";
    const RAW: &[u8] = b"\0\x07sh\0x\xff\xfe\0\x04\0\x10\x01\x02\0\x0b/a\n\0";
    const PLAIN: &str = r"comm=sh delta=-2 path=/a\n pair=ARRAY[01, 02] state=11";

    fn printed(print: &str, raw: &[u8]) -> String {
        let model = DataModel { big_endian: true, long_bits: 32 };
        Tracepoint::new(Format::parse(&format!("{LAYOUT}\nprint fmt: {print}\n")), model).text(raw)
    }

    #[test]
    fn formats_are_evaluated() {
        for (print, text) in [
            (r#""%s %-4d|%5s" "!", REC->comm, REC->delta, "\"q""#, "sh -2  |   \"q!"),
            (
                r#""%lx %llx %hhu %#06x %%", REC->delta, REC->delta, -1, 255"#,
                "fffffffe fffffffffffffffe 255 0x00ff %",
            ),
            (r#""%s.", __get_str(path)"#, r"/a\n."),
            (r#""%d,%d", ((unsigned int) ((REC->state) >> 1)), REC->pair[1] + 2 * 3"#, "5,8"),
            (r#""%s", REC->state & (1 << 3) && !0 ? "on" : "off""#, "on"),
            (
                r#""%s", __print_flags(REC->state, "|", { 1, "S" }, { 0x2UL, "D" }, { 4, "T" })"#,
                "S|D|0x8",
            ),
            (
                r#""%s %s", __print_symbolic(REC->state, { 11, "B" }), __print_symbolic(3, { 1, "A" })"#,
                "B 0x3",
            ),
            (
                r#""%p %.1s %c %05d %*d", (void *)REC->state, REC->comm, 'x', -7, 3, 1"#,
                "0xb s x -0007   1",
            ),
        ] {
            assert_eq!(printed(print, RAW), text);
        }
    }

    #[test]
    fn anything_else_gives_names_and_values() {
        let deep = format!("\"%d\", {}1{}", "(".repeat(50_000), ")".repeat(50_000));
        let long = format!("\"%d\", 1{}", "+1".repeat(50_000));
        let hard =
            [r#""%d", helper(REC->state)"#, r#""%pI4", 1"#, r#""%d", 1 / 0"#, r#""%99999d", 1"#];
        for print in hard.into_iter().chain([r#""%d""#, "", &deep, &long]) {
            assert_eq!(printed(print, RAW), PLAIN);
        }
        assert_eq!(printed(r#""%d", REC->state"#, &RAW[..8]), "comm=sh delta=-2");
    }
}
