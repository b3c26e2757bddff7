//! The kernel's symbols, as `/proc/kallsyms` or `System.map` lists them.

use anyhow::{Result, bail};
use bytes::Bytes;
use xunwind_debuginfo::perf_map::split_hex;

/// The list has no sizes. An address further than this from a symbol is in none.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

pub struct Kallsyms {
    text: Bytes,
    /// By address.
    symbols: Vec<SymbolLine>,
}

/// A symbol whose name is parsed only when it is asked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SymbolLine {
    address: u64,
    /// The offset of its type letter in the text.
    offset: usize,
}

pub struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a [u8],
    /// Without its brackets.
    pub module: Option<&'a [u8]>,
    pub is_code: bool,
}

impl Kallsyms {
    pub fn parse(text: Bytes) -> Result<Self> {
        let mut symbols = Vec::with_capacity(text.len() / 40);
        for (address, rest) in xunwind_model::text::lines(&text).filter_map(split_hex) {
            if rest.get(1).is_some_and(u8::is_ascii_whitespace) {
                let offset = rest.as_ptr().addr() - text.as_ptr().addr();
                symbols.push(SymbolLine { address, offset });
            }
        }
        if symbols.is_empty() {
            bail!("it has no line of the form ADDRESS TYPE NAME, in ASCII or UTF-8");
        }
        symbols.retain(|symbol| symbol.address != 0);
        if symbols.is_empty() {
            bail!("all its addresses are 0: copy /proc/kallsyms as root");
        }
        symbols.sort();
        Ok(Self { text, symbols })
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        let mut symbols = (0..self.symbols.len()).filter_map(|index| self.symbol(index));
        Some(symbols.find(|symbol| symbol.name == name && symbol.module.is_none())?.address)
    }

    /// The first symbol at or after `address`, and the last before it.
    pub fn around(&self, address: u64) -> [Option<KernelSymbol<'_>>; 2] {
        let next = self.symbols.partition_point(|symbol| symbol.address < address);
        [next, next.wrapping_sub(1)].map(|index| self.symbol(index))
    }

    /// The function that holds `address`. Of several names for it, the last is used, as perf does.
    pub fn at(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let start = self.symbols[after.checked_sub(1)?].address;
        let aliases = (0..after).rev().take_while(|&index| self.symbols[index].address == start);
        let symbol =
            aliases.filter_map(|index| self.symbol(index)).find(|symbol| symbol.is_code)?;
        // This is the padding before a function, reached by stepping back from its first byte.
        if symbol.name.starts_with(b"__pfx_") && self.symbols.get(after)?.address == address + 1 {
            return self.at(address + 1);
        }
        (address - start < MAX_FUNCTION_SIZE).then_some(symbol)
    }

    fn symbol(&self, index: usize) -> Option<KernelSymbol<'_>> {
        let SymbolLine { address, offset } = *self.symbols.get(index)?;
        let line = xunwind_model::text::lines(&self.text[offset..]).next()?;
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (kind, name) = (words.next()?, words.next()?);
        let module = words.next().and_then(|word| word.strip_prefix(b"[")?.strip_suffix(b"]"));
        let is_code = matches!(kind, b"t" | b"T" | b"w" | b"W");
        Some(KernelSymbol { address, name, module, is_code })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_at(text: &'static str, address: u64) -> Option<String> {
        let kallsyms = Kallsyms::parse(text.into()).unwrap();
        kallsyms.at(address).map(|symbol| String::from_utf8_lossy(symbol.name).into())
    }

    #[test]
    fn reads_lists_as_people_save_them() {
        let clean = "c000a000 T _text\nc000a010 t work\nc000a100 D data\n";
        let messy = "\u{feff}C000A010  t\twork \r\n\r\n  c000a000 T _text\r\nc000a100 D data";
        for text in [clean, messy] {
            assert_eq!(name_at(text, 0xc000a00f).as_deref(), Some("_text"));
            assert_eq!(name_at(text, 0xc000a020).as_deref(), Some("work"));
            assert_eq!(name_at(text, 0xc000a100), None);
            assert_eq!(name_at(text, 0x10), None);
        }
    }

    #[test]
    fn hidden_addresses_are_named_as_the_cause() {
        let error = Kallsyms::parse("0000000000000000 T _text\n".into()).err().unwrap();
        assert!(error.to_string().contains("as root"));
    }
}
