//! The symbols that a recording carries in itself, as simpleperf's do.

use bytes::Bytes;
use foldhash::HashMap;
use std::path::{Path, PathBuf};
use xunwind_model::text::path_from;

/// Kinds of file.
pub mod file_kind {
    pub const KERNEL_MODULE: u32 = 1;
    pub const ELF: u32 = 2;
    pub const DEX: u32 = 3;
    pub const SYMBOL_MAP: u32 = 4;
}

#[derive(Default)]
pub struct Embedded {
    /// The recording's name.
    pub origin: PathBuf,
    pub kallsyms: Option<Bytes>,
    pub files: HashMap<PathBuf, EmbeddedFile>,
}

/// An entry of simpleperf's `file2` feature. The older forms say the same.
#[derive(Default)]
pub struct EmbeddedFile {
    pub path: Bytes,
    pub kind: u32,
    /// The address of its first code.
    pub code_address: u64,
    /// Only those that were sampled.
    pub symbols: Vec<EmbeddedSymbol>,
    pub code_offset: Option<u64>,
}

#[derive(Default)]
pub struct EmbeddedSymbol {
    pub address: u64,
    pub size: u64,
    pub name: Bytes,
}

impl EmbeddedFile {
    /// Where its first code lies: in the file, or for a kernel module in its memory.
    pub fn code_offset(&self) -> Option<u64> {
        self.code_offset.filter(|&offset| offset != u64::MAX)
    }
}

impl Embedded {
    pub fn named(self, recording: &str) -> Self {
        Self { origin: recording.into(), ..self }
    }

    pub fn file(&self, path: &Path) -> Option<&EmbeddedFile> {
        self.files.get(path)
    }

    /// Frames stand in dex files, though those are not mapped as code.
    pub fn is_bytecode(&self, name: &[u8]) -> bool {
        self.kind_of(name) == Some(file_kind::DEX)
    }

    pub fn kind_of(&self, name: &[u8]) -> Option<u32> {
        // This is asked for every mapping, and most recordings embed nothing.
        if self.files.is_empty() {
            return None;
        }
        Some(self.file(&path_from(name))?.kind)
    }

    pub fn add(&mut self, file: EmbeddedFile) {
        self.files.insert(path_from(&file.path), file);
    }
}
