//! Getting at a core's bytes, wherever they come from and however they are compressed.

use crate::packed;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use object::elf;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use xunwind_debuginfo::mapped::{Window, map_file, open_regular};

/// Pages of zeros are left out of a temporary file in blocks of this size.
const BLOCK_SIZE: usize = 64 << 10;
/// The most that a compressed or piped core may come to.
const MAX_SIZE: u64 = 1 << 40;
/// The size of an ELF header as far as the end of `e_type`.
const IDENTIFYING_SIZE: usize = 18;

/// Whether a regular file is a core, compressed or not.
pub fn is_core(path: &Path) -> bool {
    if path == Path::new("-") {
        return false;
    }
    // A failure is reported when the file is opened as a recording instead.
    let Ok(bytes) = map_file(path) else { return false };
    packed::decoder(bytes).is_ok_and(starts_as_core)
}

fn starts_as_core(mut stream: impl Read) -> bool {
    let mut start = [0; IDENTIFYING_SIZE];
    stream.read_exact(&mut start).is_ok() && has_core_header(&start)
}

pub fn has_core_header(bytes: &[u8]) -> bool {
    let kind = elf::ET_CORE.0;
    match bytes {
        [0x7f, b'E', b'L', b'F', _, order, ..] => {
            let expected = if *order == 2 { kind.to_be_bytes() } else { kind.to_le_bytes() };
            bytes.get(16..IDENTIFYING_SIZE) == Some(&expected)
        }
        _ => false,
    }
}

/// The core, mapped so that only the pages which are read cost anything. `-` is standard input.
pub fn open(path: &Path) -> Result<Bytes> {
    let stored = stored_bytes(path)?;
    let unpacks_to_core = starts_as_core(packed::decoder(stored.clone())?);
    if has_core_header(&stored) || !unpacks_to_core {
        return Ok(stored);
    }
    spool(packed::decoder(stored.clone())?, packed::size_limit(stored.len()))
}

/// The input as it is, which may be compressed.
fn stored_bytes(path: &Path) -> Result<Bytes> {
    if path == Path::new("-") {
        return spool(io::stdin().lock(), MAX_SIZE);
    }
    let kind = path.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a folder");
    if kind.is_fifo() { spool(File::open(path)?, MAX_SIZE) } else { map(&open_regular(path)?) }
}

/// Copies a stream to a sparse temporary file, of which `limit` bytes may be other than zeros. A
/// stream that breaks off leaves a truncated core.
fn spool(mut stream: impl Read, limit: u64) -> Result<Bytes> {
    const NO_ROOM: &str = "cannot copy it to a temporary file (TMPDIR names the folder)";
    let file = tempfile::tempfile().context(NO_ROOM)?;
    let (mut block, zeros) = (Vec::with_capacity(BLOCK_SIZE), vec![0; BLOCK_SIZE]);
    let (mut size, mut written) = (0, 0);
    loop {
        block.clear();
        let outcome = stream.by_ref().take(BLOCK_SIZE as u64).read_to_end(&mut block);
        if block != zeros {
            file.write_all_at(&block, size).context(NO_ROOM)?;
            written += block.len() as u64;
        }
        size += block.len() as u64;
        ensure!(size <= MAX_SIZE, "it comes to more than {} GiB", MAX_SIZE >> 30);
        ensure!(written <= limit, "it unpacks to more than {} MiB of data", limit >> 20);
        if let Err(error) = &outcome {
            log::debug!("the core breaks off after {size} bytes: {error}");
        }
        if outcome.is_err() || block.len() < BLOCK_SIZE {
            file.set_len(size).context(NO_ROOM)?;
            return map(&file);
        }
    }
}

fn map(file: &File) -> Result<Bytes> {
    let size = usize::try_from(file.metadata()?.len()).context("it is too large to map")?;
    Ok(Window::map(file, 0, size)?.bytes())
}
