//! The formats of tracepoints, which a recording copies from the kernel.

use super::metadata::{Metadata, feature};
use foldhash::HashMap;
use xunwind_model::text::printable;
use xunwind_model::wire::Cursor;

/// The kernel's longest formats have about 20 KiB.
const MAX_FORMAT_SIZE: usize = 256 << 10;

/// A recording's formats.
#[derive(Default)]
pub struct Formats<'a> {
    by_id: HashMap<u64, &'a str>,
    pub model: DataModel,
}

#[derive(Clone, Copy, Default)]
pub struct DataModel {
    pub big_endian: bool,
    pub long_bits: u32,
}

struct Malformed;

impl<'a> Formats<'a> {
    pub fn of(metadata: &'a Metadata) -> Self {
        let mut formats = Self::default();
        if let Some(data) = metadata.feature(feature::TRACING_DATA)
            && formats.read(data).is_err()
        {
            log::debug!("the recording's tracing data is malformed, so some formats are missing");
        }
        formats
    }

    /// The formats before a fault stay.
    fn read(&mut self, mut data: Cursor<'a>) -> Result<(), Malformed> {
        self.model = read_header(&mut data).ok_or(Malformed)?;
        // Those of ftrace itself come first, then those of each system of events.
        self.read_formats(&mut data)?;
        let system_count = data.u32().ok_or(Malformed)?;
        for _ in 0..system_count {
            let _system = data.c_string();
            self.read_formats(&mut data)?;
        }
        Ok(())
    }

    fn read_formats(&mut self, data: &mut Cursor<'a>) -> Result<(), Malformed> {
        let count = data.u32().ok_or(Malformed)?;
        for _ in 0..count {
            let bytes = sized(data).ok_or(Malformed)?;
            if bytes.len() <= MAX_FORMAT_SIZE
                && let Ok(text) = str::from_utf8(bytes)
                && let Some(id) =
                    text.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok())
            {
                self.by_id.insert(id, text);
            }
        }
        Ok(())
    }

    /// `id` is the event's `config`.
    pub fn get(&self, id: u64) -> Option<Format<'a>> {
        self.by_id.get(&id).copied().map(Format::parse)
    }
}

/// Moves `data` to the first format, and sets its byte order.
fn read_header(data: &mut Cursor<'_>) -> Option<DataModel> {
    data.rest = data.rest.strip_prefix(b"\x17\x08\x44tracing")?;
    let _version = data.c_string();
    data.big_endian = data.u8()? != 0;
    let long_bits = if data.u8()? == 4 { 32 } else { 64 };
    let _page_size = data.u32()?;
    for _ in ["header_page", "header_event"] {
        data.c_string();
        sized(data)?;
    }
    Some(DataModel { big_endian: data.big_endian, long_bits })
}

fn sized<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = data.u64()?;
    data.bytes(size)
}

pub struct Format<'a> {
    /// Without its subsystem.
    pub name: &'a str,
    pub fields: Vec<Field>,
    /// The C expression with which the kernel prints it.
    pub print: &'a str,
}

impl<'a> Format<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (layout, print) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let name = layout.lines().find_map(|line| line.strip_prefix("name: ")).unwrap_or_default();
        Self { name, fields: layout.lines().filter_map(Field::parse).collect(), print }
    }

    pub fn offset_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().find(|field| field.name == name).map(|field| field.offset.into())
    }
}

pub struct Field {
    pub name: String,
    pub offset: u16,
    pub size: u16,
    pub is_signed: bool,
    pub is_text: bool,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Number,
    /// The count is 0 if the format does not give it as a number.
    Array {
        count: u16,
    },
    /// The field holds the size and place of the data, from the sample's start or its own end.
    Elsewhere {
        is_relative: bool,
    },
}

impl Field {
    /// Reads `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let declaration = part("field:")?;
        let (declarator, count) = match declaration.strip_suffix(']') {
            Some(rest) => rest.rsplit_once('[').map(|(name, count)| (name, Some(count)))?,
            None => (declaration, None),
        };
        let (kind, name) = declarator.rsplit_once([' ', '*'])?;
        let shape = match (kind.split(' ').next(), count) {
            (Some("__data_loc"), _) => Shape::Elsewhere { is_relative: false },
            (Some("__rel_loc"), _) => Shape::Elsewhere { is_relative: true },
            (_, Some(count)) => Shape::Array { count: count.parse().unwrap_or(0) },
            (_, None) => Shape::Number,
        };
        Some(Self {
            name: printable(name.as_bytes()).into_owned(),
            offset: part("offset:")?.parse().ok()?,
            size: part("size:")?.parse().ok()?,
            is_signed: part("signed:") == Some("1"),
            is_text: kind.contains("char") && !kind.contains("unsigned") && !kind.contains('*'),
            shape,
        })
    }
}
