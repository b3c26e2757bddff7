//! Libraries that Android maps straight out of an APK, where they are stored uncompressed.

use std::io;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::map_file;

/// Which of an APK's members is meant.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Named(&'a str),
    /// The one that holds this offset in the APK.
    At(u64),
}

/// simpleperf writes `app.apk!/lib/arm64-v8a/libapp.so`. The kernel knows only the APK.
pub fn split(recorded: &Path, offset: u64) -> Option<(&Path, Member<'_>)> {
    let text = recorded.to_str()?;
    match text.split_once("!/") {
        Some((apk, name)) if apk.ends_with(".apk") => Some((Path::new(apk), Member::Named(name))),
        _ => text.ends_with(".apk").then_some((recorded, Member::At(offset))),
    }
}

pub fn open(apk: &Path, member: Member<'_>) -> io::Result<ElfFile> {
    let bytes = map_file(apk)?;
    let archive = rawzip::ZipArchive::from_slice(&bytes[..]).map_err(io::Error::other)?;
    for header in archive.entries().map_while(Result::ok) {
        let Ok(entry) = archive.get_entry(header.wayfinder()) else { continue };
        let (start, end) = entry.compressed_data_range();
        let name = String::from_utf8_lossy(header.file_path().as_ref()).into_owned();
        let mapped_from = match member {
            Member::Named(wanted) if name == wanted => 0,
            Member::At(offset) if (start..end).contains(&offset) => start,
            _ => continue,
        };
        let path = PathBuf::from(format!("{}!/{name}", apk.display()));
        return Ok(ElfFile {
            mapped_from,
            ..ElfFile::parse(bytes.slice_ref(entry.data()), &path)?
        });
    }
    Err(io::Error::other("it lacks the library"))
}
