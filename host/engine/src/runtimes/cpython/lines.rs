//! The location table of a code object, `co_linetable`, as CPython has had it since 3.11.

/// The first byte of an entry has this bit, then a code in four bits, then the number of code units
/// that it covers, less one.
const ENTRY_START: u8 = 0x80;
const NO_LOCATION: u8 = 15;
const LONG_FORM: u8 = 14;
const NO_COLUMNS: u8 = 13;
/// This code and the next two add 0, 1 or 2 to the line. The codes below stay on the line.
const ONE_LINE_FORM: u8 = 10;

pub struct Lines {
    /// The end of each run of code units that have one line, and that line.
    runs: Vec<(u64, Option<u32>)>,
}

impl Lines {
    pub fn parse(table: &[u8], first_line: u32) -> Self {
        let (mut runs, mut end, mut line) =
            (Vec::<(u64, Option<u32>)>::new(), 0, i64::from(first_line));
        for entry in table.chunk_by(|_, next| next & ENTRY_START == 0) {
            let code = entry[0] >> 3 & 0xf;
            line += match code {
                NO_LOCATION | ..ONE_LINE_FORM => 0,
                LONG_FORM | NO_COLUMNS => signed_varint(&entry[1..]),
                _ => (code - ONE_LINE_FORM).into(),
            };
            end += u64::from(entry[0] & 7) + 1;
            let own = u32::try_from(line).ok().filter(|&line| line > 0 && code != NO_LOCATION);
            runs.pop_if(|(_, last)| *last == own);
            runs.push((end, own));
        }
        Self { runs }
    }

    /// How many code units it covers.
    pub fn size(&self) -> u64 {
        self.runs.last().map_or(0, |(end, _)| *end)
    }

    pub fn at(&self, code_unit: u64) -> Option<u32> {
        self.runs.get(self.runs.partition_point(|(end, _)| *end <= code_unit))?.1
    }
}

/// Six bits in each byte, the lowest first, with bit 6 set if more follow. Bit 0 of that is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let size = bytes.iter().take(5).take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let value = bytes.iter().take(size).rfold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_entry_moves_the_line() {
        let (short, next_line, none) = ([0x81, 0x05], [0xd8, 4, 9], [0xf8]);
        let (forward_100, back_2) = ([0xf0, 0x48, 0x03, 0, 1, 2], [0xe9, 0x05]);
        let lines =
            Lines::parse(&[&short[..], &next_line, &none, &forward_100, &back_2].concat(), 10);
        let found = Vec::from_iter((0..8).map(|unit| lines.at(unit).unwrap_or(0)));
        assert_eq!((found, lines.size()), (vec![10, 10, 11, 0, 111, 109, 109, 0], 7));
    }
}
