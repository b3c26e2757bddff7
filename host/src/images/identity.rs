//! Whether a file is the one that was mapped, when no build id says.

use super::elf::{ElfFile, Segment};
use super::running;
use crate::processes::FirstMapping;
use crate::sources::Attachments;
use name_to_handle_at::{AT_SYMLINK_FOLLOW, name_to_handle_at};
use std::os::unix::fs::MetadataExt;

const PAGE_SIZES: [u64; 5] = [4 << 10, 8 << 10, 16 << 10, 64 << 10, 256 << 10];

/// What speaks for the file, if anything does; or else what speaks against it. `is_in_place` is for
/// a file that nobody has vouched for: it merely stands at the recorded path on this machine.
pub fn judge(
    file: &ElfFile,
    mapping: &FirstMapping,
    is_in_place: bool,
    recording: &Attachments,
) -> Result<Option<&'static str>, &'static str> {
    // Only the kernel's and perf's own records have an inode, and only they are held to the layout.
    if mapping.inode == 0 {
        let is_foreign = |release: &String| running::release().as_ref() != Some(release);
        if is_in_place && recording.kernel_release.as_ref().is_some_and(is_foreign) {
            return Err(
                "the recording is from another system (if it is a true copy, give `--symfs /`)",
            );
        }
        return Ok(None);
    }
    // No loader maps part of a page, but `perf inject --jit` says so of the files that it makes.
    let is_made_up = !(mapping.offset | mapping.size).is_multiple_of(PAGE_SIZES[0]);
    if let Some(found) = file.path.metadata().ok().filter(|_| is_in_place) {
        let is_successor = || {
            name_to_handle_at(&rustix::fs::CWD, &file.path, AT_SYMLINK_FOLLOW)
                .is_ok_and(|(found, _)| is_other_generation(&found.handle, mapping))
        };
        // Overlay file systems put their own bits on top, and report other device numbers.
        if found.ino() as u32 != mapping.inode as u32 || !is_made_up && is_successor() {
            return Err("it has another inode (if it is a true copy, give `--symfs /`)");
        }
        // A file may have been rewritten in place.
        match found.modified().ok().zip(recording.written) {
            Some((changed, recorded)) if changed > recorded => {
                return Err(
                    "it is newer than the recording (if it is unchanged, give `--symfs /`)",
                );
            }
            Some(_) if !starts_like_code(file, mapping) => return Ok(Some("inode")),
            _ => {}
        }
    }
    if is_made_up {
        return Ok(is_in_place.then_some("inode"));
    }
    match PAGE_SIZES.iter().any(|&page| fits(file, mapping, page)) {
        true => Ok(Some(if is_in_place { "inode" } else { "layout" })),
        false => Err("its code has another size or place"),
    }
}

/// A file system may give a new file the number of the one that it replaces. Its handle for a file
/// is opaque, but one that holds the inode number holds the generation too.
fn is_other_generation(handle: &[u8], mapping: &FirstMapping) -> bool {
    let holds = |number: u64| handle.as_chunks().0.contains(&(number as u32).to_ne_bytes());
    mapping.generation != 0 && holds(mapping.inode) && !holds(mapping.generation)
}

/// Otherwise the program mapped the file by itself, in a way of its own.
fn starts_like_code(file: &ElfFile, mapping: &FirstMapping) -> bool {
    let starts = |segment: &Segment| {
        segment.file.start.checked_sub(mapping.offset).is_some_and(|gap| gap < PAGE_SIZES[0])
    };
    mapping.is_as_loaded && file.loaded().filter(|segment| segment.is_code).any(starts)
}

/// Whether a loader would have made the mapping from this file.
fn fits(file: &ElfFile, mapping: &FirstMapping, page: u64) -> bool {
    let FirstMapping { offset, size, is_as_loaded, .. } = *mapping;
    let floor = |value: u64| value - value % page;
    let ceiling = |value: u64| floor(value.saturating_add(page - 1));
    let end = offset.saturating_add(size);
    let is_segment = |segment: &Segment| {
        let start = floor(segment.file.start);
        let ends = [segment.file.end, segment.file.start.saturating_add(segment.memory_size)];
        match is_as_loaded {
            true => offset == start && ends.map(ceiling).contains(&end),
            // By the time perf attaches, `mprotect` may have split it.
            false => offset >= start && end <= ceiling(ends[1]),
        }
    };
    // A loader first takes room for all the segments, with the first one's permissions.
    let is_whole = file.loaded().next().zip(file.loaded().last()).is_some_and(|(first, last)| {
        let top = ceiling(last.address.saturating_add(last.memory_size));
        offset == floor(first.file.start) && size == top.wrapping_sub(floor(first.address))
    });
    (offset | size) % page == 0 && (is_whole || file.loaded().any(is_segment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_tells_a_file_from_its_successor() {
        let is_other = |words: [u32; 2], generation| {
            let mapping = FirstMapping { inode: 70, generation, ..FirstMapping::default() };
            is_other_generation(words.map(u32::to_ne_bytes).as_flattened(), &mapping)
        };
        assert!(is_other([70, 6], 5));
        assert!(!is_other([70, 5], 5) && !is_other([5, 70], 5));
        assert!(!is_other([70, 6], 0) && !is_other([1, 2], 5));
    }
}
