//! Functions whose identical code a linker or a compiler has folded into one copy.
//!
//! Nothing marks them: they are several symbols at one address, just as aliases are. So aliases are
//! told by the forms that libraries give them.

use super::demangle;
use super::{Symbolized, Symbolizer};
use crate::images::Binary;
use crate::processes::Module;
use object::elf;
use std::sync::Arc;
use xunwind_debuginfo::elf_symbols::ElfSymbol;

/// How many of the names are shown.
const MAX_NAMES: usize = 4;
/// No library gives a function more names than this.
const MAX_ALIASES: usize = 32;

/// The symbols at `start` that may each have been a function of their own, in a fixed order.
fn candidates(binary: &Binary, start: u64) -> Vec<&[u8]> {
    let all: Vec<_> = binary.symbols().aliases(start).collect();
    // A C library implements `f` as `__f`, and gives that all its other names.
    let is_in_c_library = all.iter().any(|symbol| symbol.name_starts_with("__"));
    let is_c_alias = |symbol: &ElfSymbol<'_>| {
        is_in_c_library
            || symbol.binding == elf::STB_WEAK
            || symbol.name_starts_with(".")
            || is_variant_for_wider_type(symbol.name(), &all)
    };
    let functions = all.iter().filter(|symbol| {
        // Every inline C++ function is weak, so among mangled names that is no sign.
        let is_mangled = symbol.name_starts_with("_Z") || symbol.name_starts_with("_R");
        symbol.kind == elf::STT_FUNC
            && symbol.size != 0
            && !symbol.is_compatibility_symbol()
            && (is_mangled || !is_c_alias(symbol))
    });
    let mut names: Vec<_> = functions.map(ElfSymbol::name).collect();
    names.sort_unstable();
    // Compilers add aliases such as `f.localalias`.
    names.dedup_by_key(|name| name.split(|&byte| byte == b'.').next());
    names
}

/// Such as `glob64` beside `glob`, or `sinf32` beside `sinf`.
fn is_variant_for_wider_type(name: &[u8], others: &[ElfSymbol<'_>]) -> bool {
    let suffixes = ["64", "f32", "f32x", "f64", "f64x", "f128"];
    suffixes.iter().filter_map(|suffix| name.strip_suffix(suffix.as_bytes())).any(|stem| {
        let mut rests =
            others.iter().take(MAX_ALIASES).filter_map(|other| other.name().strip_prefix(stem));
        rests.any(|rest| matches!(rest, b"" | b"f" | b"l"))
    })
}

impl Symbolizer {
    /// Which of the functions that are folded at `start` has this linkage name.
    pub fn folded_index(&self, binary: &Binary, start: u64, name: &[u8]) -> Option<usize> {
        let names = candidates(binary, start);
        // GCC declares a constructor by a name that stands for all its variants.
        let as_text = || {
            let text = demangle(name);
            names.iter().position(|name| demangle(name) == text)
        };
        names.iter().position(|&own| own == name).or_else(as_text)
    }

    /// Resolves an address as part of the function that has this [`Self::folded_index`].
    pub fn resolve_folded(
        &self,
        module: &Module,
        binary: &Binary,
        address: u64,
        index: usize,
    ) -> Option<Symbolized> {
        let called = *candidates(binary, binary.function_at(address)?.start).get(index)?;
        Some(self.resolve_as(module, binary, address, Some(called)))
    }

    /// `a | b`, if several functions share the code at `start`.
    pub fn folded_name(&self, module: &Module, binary: &Binary, start: u64) -> Option<&Arc<str>> {
        // Few functions have a second symbol, and only those are worth a place in the cache.
        binary.symbols().aliases(start).next()?;
        self.folded_names.get((module.id, start), || self.join_names(binary, start)).as_ref()
    }

    fn join_names(&self, binary: &Binary, start: u64) -> Option<Arc<str>> {
        let names = candidates(binary, start);
        if names.len() <= 1 {
            return None;
        }
        let mut distinct = Vec::new();
        let mut shown = Vec::new();
        for name in names {
            // The variants of a constructor or a destructor demangle alike, and are one function.
            let text = demangle(name);
            if distinct.contains(&text) {
                continue;
            }
            if shown.len() == MAX_NAMES {
                shown.push("...".into());
                break;
            }
            distinct.push(text);
            shown.push(self.name(name));
        }
        (shown.len() > 1).then(|| shown.join(" | ").into())
    }
}
