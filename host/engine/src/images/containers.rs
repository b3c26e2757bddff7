//! How the search reaches files that are packed, or on a server.
//!
//! The engine has no decompressor of archives and no HTTP client. A layer above it supplies them.

use crate::description::Archive;
use bytes::Bytes;
use std::fmt::Debug;
use std::io;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;
use xunwind_model::warnings::Warnings;

pub trait Containers: Debug + Send + Sync + RefUnwindSafe {
    /// Decompresses a kernel module or a `.gnu_debugdata` section.
    fn decompress(&self, bytes: Bytes) -> io::Result<Bytes>;

    fn is_tarball(&self, path: &Path) -> bool;

    /// Unpacks a tarball of `perf archive`. A failure is noted in [`Archive::damage`].
    fn open_tarball(&self, path: &Path) -> Archive;

    fn open_in_apk(&self, apk: &Path, member: ApkMember<'_>) -> io::Result<ElfFile>;

    /// The debuginfod servers that the words of a `DEBUGINFOD_URLS` name, if any can be asked.
    fn servers(&self, words: &[String], warnings: Arc<Warnings>) -> Option<Box<dyn SymbolServers>>;
}

pub trait SymbolServers: Send + Sync {
    fn fetch(&self, id: &BuildId, kind: FileKind) -> Option<ElfFile>;
}

/// Which file of a build a debuginfod server is asked for.
#[derive(Clone, Copy)]
pub enum FileKind {
    Executable,
    DebugInfo,
}

impl FileKind {
    /// Its name in a URL and in the cache.
    pub fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }
}

/// Which of an APK's members is meant.
#[derive(Clone, Copy)]
pub enum ApkMember<'a> {
    Named(&'a str),
    /// The one that holds this offset in the APK.
    At(u64),
}

/// The APK and its member, if a mapping of `recorded` at `offset` is of one. simpleperf writes
/// `app.apk!/lib/arm64-v8a/libapp.so`, while the kernel knows only the APK.
pub fn split_apk_path(recorded: &Path, offset: u64) -> Option<(&Path, ApkMember<'_>)> {
    let text = recorded.to_str()?;
    if let Some((apk, name)) = text.split_once("!/")
        && apk.ends_with(".apk")
    {
        return Some((Path::new(apk), ApkMember::Named(name)));
    }
    text.ends_with(".apk").then_some((recorded, ApkMember::At(offset)))
}
