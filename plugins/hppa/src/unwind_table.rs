//! `.PARISC.unwind`, which has the bounds and the frame size of every function, stripped or not.

use crate::sheet::{FP, SP};
use xunwind_plugin_api::{
    Evidence, Function, Image, ImageView, ROption, RSlice, RStr, Rule, Section, Value,
};
use xunwind_plugin_common::bits::{bit, field};

pub const SECTION: &str = ".PARISC.unwind";

/// A function saves its return pointer in its caller's frame marker, this far from the CFA.
const SAVED_RP: i64 = -20;

#[derive(Clone, Copy)]
pub struct Entry {
    start: u64,
    /// The address after the last instruction.
    end: u64,
    pub is_millicode: bool,
    /// `Save_SP`: r3 holds the CFA, and its old value lies there.
    has_frame_pointer: bool,
    saves_rp: bool,
    frame_size: i64,
}

impl Entry {
    /// The entry of the function that holds `address`.
    pub fn at(image: &Image<'_>, address: u64) -> Option<Self> {
        Self::before(image, address).filter(|entry| address < entry.end)
    }

    fn before(image: &Image<'_>, address: u64) -> Option<Self> {
        let table = image.section(SECTION.into()).into_option()?;
        // Addresses count from the start of the text segment, which holds the table too.
        let base = image.segment_start(table.address).into_option()?;
        let offset = address.checked_sub(base)?;
        let (words, _) = table.bytes.as_slice().as_chunks::<4>();
        let (entries, _) = words.as_chunks::<4>();
        let count =
            entries.partition_point(|entry| u64::from(u32::from_be_bytes(entry[0])) <= offset);
        let [start, last, flags, size] = entries[..count].last()?.map(u32::from_be_bytes);
        Some(Self {
            start: base + u64::from(start),
            end: base.saturating_add(u64::from(last) + 4),
            is_millicode: bit(flags, 30),
            has_frame_pointer: bit(flags, 4),
            saves_rp: bit(flags, 3),
            frame_size: 8 * i64::from(field(size, 26, 0)),
        })
    }

    /// The rule in the function's body. The table does not say where other registers are saved.
    pub fn rule_in_body(&self) -> Option<Rule> {
        let rule = |cfa| Rule::new(Evidence::UNWIND_TABLE, cfa, Value::at_cfa(SAVED_RP));
        let rule = if self.has_frame_pointer {
            rule(Value::register(FP)).recover(FP, Value::at_cfa(0))
        } else {
            rule(Value::register(SP).plus(-self.frame_size))
        };
        self.saves_rp.then(|| rule.losing_others())
    }
}

/// A binary whose functions have the bounds that the table gives them.
pub struct WithTable<'a, 'i>(pub &'a Image<'i>);

impl WithTable<'_, '_> {
    fn function(&self, Entry { start, end, .. }: Entry) -> Function<'_> {
        let symbol = self.0.function_at(start).into_option().filter(|found| found.start == start);
        let name = symbol.map_or(RSlice::EMPTY, |function| function.name);
        Function { start, end, name, mode_bit: false, other: 0 }
    }
}

impl ImageView for WithTable<'_, '_> {
    fn big_endian(&self) -> bool {
        true
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        self.0.bytes_at(address)
    }

    fn section<'a>(&'a self, name: RStr<'_>) -> ROption<Section<'a>> {
        self.0.section(name)
    }

    fn function_at(&self, address: u64) -> ROption<Function<'_>> {
        let listed = Entry::at(self.0, address).map(|entry| self.function(entry));
        ROption::from(listed).or_else(|| self.0.function_at(address))
    }

    fn function_before(&self, address: u64) -> ROption<Function<'_>> {
        let listed = Entry::before(self.0, address).map(|entry| self.function(entry));
        ROption::from(listed).or_else(|| self.0.function_before(address))
    }
}
