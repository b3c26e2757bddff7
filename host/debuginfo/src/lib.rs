//! Reading one binary: ELF, call frame information, symbols and DWARF.
//!
//! This is a layer of [xunwind](https://docs.rs/xunwind), and its items may change in any version.

pub mod cache;
pub mod cfi;
mod chunks;
pub mod compression;
pub mod dwarf;
pub mod elf;
pub mod elf_symbols;
pub mod function;
pub mod jit_code;
pub mod jitdump;
pub mod limits;
pub mod mapped;
pub mod pclntab;
pub mod perf_map;
mod pointers;
pub mod ready_to_run;
pub mod search_index;
pub mod symbol_list;
pub mod symtab;
pub mod tables;
mod v8_builtins;
