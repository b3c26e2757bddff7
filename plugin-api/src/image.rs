//! A plugin's view of one binary.
// `sabi_trait` expands to impls inside constants, to items that it does not document, and to the
// unsafe calls through its table.
#![allow(non_local_definitions, missing_docs, unsafe_code)]

use crate::read_uint;
use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RNone, ROption, RSlice, RStr, RString, RVec};
use abi_stable::{RRef, StableAbi, sabi_trait};

/// A section that has bytes.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Section<'a> {
    /// The address of its first byte.
    pub address: u64,
    /// Its contents.
    pub bytes: RSlice<'a, u8>,
}

/// A function's bounds.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Function<'a> {
    /// The address of its first instruction.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its symbol's name, or empty if the bounds come from CFI.
    pub name: RSlice<'a, u8>,
    /// Bit 0 of its symbol's value, where [`crate::Abi::symbols_have_mode_bit`] is set.
    pub mode_bit: bool,
    /// Its symbol's `st_other`.
    pub other: u8,
}

/// An entry of a symbol table, as it stands there.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct RawSymbol<'a> {
    /// Its name.
    pub name: RSlice<'a, u8>,
    /// Its `st_value`.
    pub value: u64,
    /// Whether this file defines it.
    pub defined: bool,
}

/// A relocation that the dynamic loader applies.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Relocation<'a> {
    /// The address that it writes.
    pub address: u64,
    /// Its type.
    pub kind: u32,
    /// Its addend, or 0 in a table without addends.
    pub addend: i64,
    /// Its symbol's name, or empty.
    pub symbol: RSlice<'a, u8>,
    /// Whether it stands in the PLT's table, `.rela.plt` or `.rel.plt`.
    pub for_plt: bool,
}

/// Code that only the architecture can name, such as a PLT entry.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, PartialEq, Eq)]
pub struct Stub {
    /// The address of its first instruction.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its name, still mangled, such as `memcpy@plt`.
    pub name: RString,
}

/// What the host tells a plugin about a binary. Implement it to test a plugin without a host.
#[sabi_trait]
pub trait ImageView {
    /// Whether its data is big-endian.
    fn big_endian(&self) -> bool;

    /// The loaded bytes from `address` to the end of its segment; empty if there are none.
    fn bytes_at(&self, address: u64) -> RSlice<'_, u8>;

    /// Its `e_flags`.
    fn flags(&self) -> u32 {
        0
    }

    /// The section of this name.
    fn section<'a>(&'a self, _name: RStr<'_>) -> ROption<Section<'a>> {
        RNone
    }

    /// The function that holds `address`, by its symbol or else by its CFI. Stubs do not count.
    fn function_at(&self, _address: u64) -> ROption<Function<'_>> {
        RNone
    }

    /// The last function that starts at or before `address`, whether or not it reaches that far.
    fn function_before(&self, _address: u64) -> ROption<Function<'_>> {
        RNone
    }

    /// The last marker symbol at or before `address`: see [`crate::Abi::marker_prefixes`].
    fn marker_before(&self, _address: u64) -> ROption<RawSymbol<'_>> {
        RNone
    }

    /// The entry of `.dynsym` with this index.
    fn dynamic_symbol(&self, _index: u32) -> ROption<RawSymbol<'_>> {
        RNone
    }

    /// The value of the first entry of `.dynamic` with this tag.
    fn dynamic_value(&self, _tag: u64) -> ROption<u64> {
        RNone
    }

    /// The dynamic relocations that name a symbol, stand in the PLT's table or write to the GOT or
    /// the PLT, in the file's order.
    #[sabi(last_prefix_field)]
    fn relocations(&self) -> RVec<Relocation<'_>> {
        RVec::new()
    }

    /// Since 1.2. The address at which the loaded segment that holds `address` starts.
    fn segment_start(&self, _address: u64) -> ROption<u64> {
        RNone
    }
}

/// A binary, as hooks receive it. It has the methods of [`ImageView`].
pub type Image<'a> = ImageView_TO<'a, RRef<'a, ()>>;

impl<'a> Image<'a> {
    /// Wraps a view for passing to a hook.
    pub fn new<T: ImageView + 'a>(view: &'a T) -> Self {
        Self::from_ptr(view, TD_Opaque)
    }

    /// The integer of `size` bytes at `address`, in the file's byte order.
    pub fn uint_at(&self, address: u64, size: usize) -> Option<u64> {
        read_uint(&self.bytes_at(address), size, self.big_endian())
    }
}

/// The view of code whose bytes are not at hand.
#[derive(Clone, Copy, Debug)]
pub struct NoImage {
    /// The task's byte order.
    pub big_endian: bool,
}

impl ImageView for NoImage {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, _address: u64) -> RSlice<'_, u8> {
        RSlice::EMPTY
    }
}
