//! Libraries that Android maps straight out of an APK, where they are stored uncompressed.

use std::io;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::map_file;
use xunwind_engine::images::ApkMember;

pub fn open(apk: &Path, member: ApkMember<'_>) -> io::Result<ElfFile> {
    let bytes = map_file(apk)?;
    let archive = rawzip::ZipArchive::from_slice(&bytes[..]).map_err(io::Error::other)?;
    for header in archive.entries().map_while(Result::ok) {
        let Ok(entry) = archive.get_entry(header.wayfinder()) else { continue };
        let (start, end) = entry.compressed_data_range();
        let name = String::from_utf8_lossy(header.file_path().as_ref()).into_owned();
        let mapped_from = match member {
            ApkMember::Named(wanted) if name == wanted => 0,
            ApkMember::At(offset) if (start..end).contains(&offset) => start,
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
