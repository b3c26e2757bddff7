//! A binary in memory, for a plugin's unit tests.

use xunwind_plugin_api::{
    Abi, Architecture, Code, Function, Image, ImageView, ROption, RSlice, RStr, RVec, RawSymbol,
    Relocation, Rule, RuleQuery, Section, Site, Stage, Value,
};

/// A site at which a sample landed.
pub fn interrupted(address: u64) -> Site {
    Site { address, interrupted: true, mode_bit: false }
}

/// A site that a call returns to.
pub fn caller(address: u64) -> Site {
    Site { address, interrupted: false, mode_bit: false }
}

/// A rule's CFA and return address, the second counted from the same register as the first.
pub fn frame(rule: &Rule) -> (Value, Value) {
    let stored = rule.return_address.unwrap_or(Value::constant(0));
    match *stored.offsets() {
        [offset, 0] if stored.base() == Value::CFA_BASE => (rule.cfa, rule.cfa.plus(offset).load()),
        _ => (rule.cfa, stored),
    }
}

/// An [`ImageView`] that a test puts together.
#[derive(Clone, Debug, Default)]
pub struct TestImage {
    big_endian: bool,
    flags: u32,
    pieces: Vec<(u64, Vec<u8>)>,
    sections: Vec<(&'static str, u64, u64)>,
    functions: Vec<Function<'static>>,
    markers: Vec<RawSymbol<'static>>,
    dynamic_symbols: Vec<RawSymbol<'static>>,
    relocations: Vec<Relocation<'static>>,
}

impl TestImage {
    /// An empty little-endian image.
    pub fn little_endian() -> Self {
        Self::default()
    }

    /// An empty big-endian image.
    pub fn big_endian() -> Self {
        Self { big_endian: true, ..Self::default() }
    }

    /// The view that hooks take.
    pub fn image(&self) -> Image<'_> {
        Image::new(self)
    }

    /// Sets `e_flags`.
    pub fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    /// Adds a segment.
    pub fn bytes(mut self, address: u64, bytes: &[u8]) -> Self {
        self.pieces.push((address, bytes.to_vec()));
        self
    }

    /// Adds a segment of 32-bit words in the image's byte order.
    pub fn words(self, address: u64, words: &[u32]) -> Self {
        let encode = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        self.bytes(address, &words.iter().copied().flat_map(encode).collect::<Vec<_>>())
    }

    /// Adds a segment of 16-bit words in the image's byte order.
    pub fn halves(self, address: u64, halves: &[u16]) -> Self {
        let encode = if self.big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        self.bytes(address, &halves.iter().copied().flat_map(encode).collect::<Vec<_>>())
    }

    /// Names the segment that was added last as a section.
    pub fn named(self, name: &'static str) -> Self {
        let (start, size) = self.pieces.last().map_or((0, 0), |(at, bytes)| (*at, bytes.len()));
        self.with_section(name, start, size as u64)
    }

    /// Names a part of a segment as a section.
    pub fn with_section(mut self, name: &'static str, start: u64, size: u64) -> Self {
        self.sections.push((name, start, size));
        self
    }

    /// Adds a function symbol. Bit 0 of `start` is its mode bit if `end` is even.
    pub fn function(mut self, name: &'static str, start: u64, end: u64) -> Self {
        let mode_bit = start & !end & 1 != 0;
        let (start, name) = (start - u64::from(mode_bit), name.as_bytes().into());
        self.functions.push(Function { start, end, name, mode_bit, other: 0 });
        self
    }

    /// Adds a marker symbol.
    pub fn marker(mut self, name: &'static str, value: u64) -> Self {
        self.markers.push(RawSymbol { name: name.as_bytes().into(), value, defined: true });
        self
    }

    /// Adds an undefined symbol as the next entry of `.dynsym`, from index 0.
    pub fn import(mut self, name: &'static str, value: u64) -> Self {
        self.dynamic_symbols.push(RawSymbol {
            name: name.as_bytes().into(),
            value,
            defined: false,
        });
        self
    }

    /// Adds a relocation to the PLT's table.
    pub fn plt_relocation(mut self, address: u64, symbol: &'static str) -> Self {
        let symbol = symbol.as_bytes().into();
        self.relocations.push(Relocation { address, kind: 0, addend: 0, symbol, for_plt: true });
        self
    }

    /// What a plugin answers at a site in this image.
    pub fn rules<A: Architecture>(&self, abi: &Abi, site: Site, stage: Stage) -> Vec<Rule> {
        A::rules(abi, &self.image(), &RuleQuery { site, stage, code: Code::AT_HAND })
    }
}

impl ImageView for TestImage {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        let rest = self.pieces.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..);
            rest.filter(|rest| !rest.is_empty())
        });
        rest.unwrap_or_default().into()
    }

    fn flags(&self) -> u32 {
        self.flags
    }

    fn section<'a>(&'a self, name: RStr<'_>) -> ROption<Section<'a>> {
        let found = self.sections.iter().find(|section| section.0 == name.as_str());
        let section = |&(_, address, size): &(_, u64, u64)| {
            let bytes = self.bytes_at(address).as_slice().get(..size as usize)?.into();
            Some(Section { address, bytes })
        };
        found.and_then(section).into()
    }

    fn function_at(&self, address: u64) -> ROption<Function<'_>> {
        self.function_before(address).filter(|function| address < function.end)
    }

    fn function_before(&self, address: u64) -> ROption<Function<'_>> {
        let before = self.functions.iter().filter(|function| function.start <= address);
        before.max_by_key(|function| function.start).copied().into()
    }

    fn marker_before(&self, address: u64) -> ROption<RawSymbol<'_>> {
        let before = self.markers.iter().filter(|marker| marker.value <= address);
        before.max_by_key(|marker| marker.value).copied().into()
    }

    fn dynamic_symbol(&self, index: u32) -> ROption<RawSymbol<'_>> {
        self.dynamic_symbols.get(index as usize).copied().into()
    }

    fn relocations(&self) -> RVec<Relocation<'_>> {
        self.relocations.iter().copied().collect()
    }
}

/// Asks every hook of `A` about every address of `bytes`, for each ABI and both byte orders, with
/// and without symbols. The bytes stand at both ends of the address space, and under each of the
/// `sections`' names. A hook that panics, or decodes more bytes than there are, fails the test.
pub fn survives<A: Architecture>(bytes: &[u8], sections: &[&'static str]) {
    let size = bytes.len() as u64;
    let placements = [
        (TestImage::little_endian(), 0, true),
        (TestImage::big_endian(), 0x1_0000, false),
        (TestImage::little_endian(), (u64::MAX - size) & !3, false),
    ];
    for (view, start, has_symbol) in placements {
        let view = view.bytes(start, bytes).plt_relocation(start, "callee");
        let view = sections.iter().fold(view, |view, name| view.named(name));
        let view = if has_symbol { view.function("all", start, start + size) } else { view };
        let image = view.image();
        for abi in &A::sheet().abis {
            A::stubs(abi, &image);
            for (address, n) in (start..=start + size).zip(0..) {
                let length = A::decode(abi, &image, address).map_or(0, |decoded| decoded.length);
                assert!(n + u64::from(length) <= size, "decoded past the end at {address:#x}");
                let site = Site { address, interrupted: n % 3 != 0, mode_bit: n % 5 < 2 };
                A::call_before(abi, &image, &site);
                view.rules::<A>(abi, site, Stage::BEFORE_CFI);
                view.rules::<A>(abi, site, Stage::WITHOUT_CFI);
            }
        }
    }
}
