//! Gives the engine the files that lie in tarballs, in APKs, compressed, or on debuginfod servers.

mod apk;
#[cfg(feature = "debuginfod")]
mod debuginfod;

use crate::{archive, packed};
use bytes::Bytes;
use std::io;
use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::description::Archive;
use xunwind_engine::images::{ApkMember, Containers, SymbolServers};
use xunwind_model::warnings::Warnings;

#[derive(Debug)]
pub struct AllContainers;

impl Containers for AllContainers {
    fn decompress(&self, bytes: Bytes) -> io::Result<Bytes> {
        packed::unpack(bytes)
    }

    fn is_tarball(&self, path: &Path) -> bool {
        archive::is_tarball(path)
    }

    fn open_tarball(&self, path: &Path) -> Archive {
        match archive::open(path) {
            Ok((archive, _recording)) => archive,
            Err(error) => Archive::unreadable(path, &error),
        }
    }

    fn open_in_apk(&self, apk: &Path, member: ApkMember<'_>) -> io::Result<ElfFile> {
        apk::open(apk, member)
    }

    #[cfg(feature = "debuginfod")]
    fn servers(&self, words: &[String], warnings: Arc<Warnings>) -> Option<Box<dyn SymbolServers>> {
        Some(Box::new(debuginfod::Servers::new(words, warnings)?))
    }

    #[cfg(not(feature = "debuginfod"))]
    fn servers(&self, _: &[String], _: Arc<Warnings>) -> Option<Box<dyn SymbolServers>> {
        None
    }
}
