//! Whether a file is the one that was mapped, when no build id says.

use super::module::{FirstMapping, Module};
use super::{LocalSystem, running};
use crate::description::Attachments;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use xunwind_debuginfo::elf::{ElfFile, Segment};
use xunwind_model::change::Inode;
use xunwind_model::text::printable_path;

const PAGE_SIZES: [u64; 5] = [4 << 10, 8 << 10, 16 << 10, 64 << 10, 256 << 10];
/// How long after its last write to a recording perf may still be filling its build-id cache.
const CACHING_TIME: Duration = Duration::from_secs(10);

/// What shows that a file is the one that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    BuildId,
    Inode,
    /// One of its segments has the mapping's offset and size.
    Layout,
}

impl Proof {
    pub fn name(self) -> &'static str {
        match self {
            Self::BuildId => "build id",
            Self::Inode => "inode",
            Self::Layout => "layout",
        }
    }
}

/// What shows that a file is not the one that ran, where no build id does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    System,
    Inode,
    Time,
    Layout,
    Replaced,
    ReturnAddresses,
    /// A core has a copy of its first page, or of its index of CFI.
    Contents,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::System => {
                "the recording is from another system (if it is a true copy, give `--symfs /`)"
            }
            Self::Inode => "it has another inode (if it is a true copy, give `--symfs /`)",
            Self::Time => "it is newer than the recording (if it is unchanged, give `--symfs /`)",
            Self::Layout => "its code has another size or place",
            Self::Replaced => {
                "that was replaced during the recording (`perf record --buildid-mmap` keeps builds apart)"
            }
            Self::ReturnAddresses => "recorded return addresses follow no call in it",
            Self::Contents => "it differs from the pages of it that the core holds",
        })
    }
}

/// Where a file was found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// On this machine, with nobody to vouch for it.
    RecordedPath,
    /// Where the user has put it.
    Copy,
}

/// Whether the file that was mapped may have been gone from its path when the recording ended. That is when
/// perf reads the build ids that do not come with the mappings. `file` is the one that was found.
pub fn was_replaced(
    module: &Module,
    file: &ElfFile,
    place: Place,
    recording: &Attachments,
    system: Option<&dyn LocalSystem>,
) -> bool {
    let has_late_id = module.declarations > 0;
    let is_judged_in_place = module.build_id().is_none() && place == Place::RecordedPath;
    if module.first_mapping.inode.number == 0 || !(has_late_id || is_judged_in_place) {
        return false;
    }
    if was_changed_while_recording(module, recording, system) == Some(true) {
        return true;
    }
    // perf lists a path once for each inode that it has had.
    let overview = recording.overview.as_ref().filter(|_| module.declarations > 1);
    // The order of the mappings does not tell which file the id is of: an earlier one may have
    // been put back. Only the inode of the file that has the id does.
    let is_mapped_inode = || {
        let is_same = |status| is_inode(&file.path, &status, module.first_mapping.inode, system);
        recording.is_from_this_machine() && file.path.metadata().is_ok_and(is_same)
    };
    overview.is_some_and(|overview| overview.sharing_a_path.contains(&module.file_key()))
        && !is_mapped_inode()
}

/// Goes by the times of the file that is at the module's path now. `None` if they cannot tell.
fn was_changed_while_recording(
    module: &Module,
    recording: &Attachments,
    system: Option<&dyn LocalSystem>,
) -> Option<bool> {
    if !recording.is_from_this_machine() {
        return None;
    }
    let (status, mapping) = (module.path.metadata().ok()?, &module.first_mapping);
    let during = recording.earliest_start()?..=recording.written?;
    // `perf inject --jit` states a generation of its own for the files that it makes.
    let system = system.filter(|_| !module.is_jit);
    if !is_inode(&module.path, &status, mapping.inode, system) {
        // Another file took this path. A rename, or a copy that keeps times, changes only its ctime.
        // So does the link that perf then makes from its build-id cache.
        let may_be_cached = module.declarations == 1 && status.nlink() > 1;
        let delay = if may_be_cached { CACHING_TIME } else { Duration::ZERO };
        let (start, end) = during.into_inner();
        return Some((start..=end.checked_add(delay)?).contains(&ctime(&status)?));
    }
    let written = status.modified().ok()?;
    Some(during.contains(&written) && written > *recording.file_times_at(mapping.time)?.end())
}

fn ctime(status: &Metadata) -> Option<SystemTime> {
    let seconds = status.ctime().try_into().ok()?;
    UNIX_EPOCH.checked_add(Duration::new(seconds, status.ctime_nsec() as u32))
}

/// Whether the file at `path` is this inode. Its generation is compared only if `system` is given.
fn is_inode(
    path: &Path,
    status: &Metadata,
    inode: Inode,
    system: Option<&dyn LocalSystem>,
) -> bool {
    let is_successor = |system: &dyn LocalSystem| match system.file_handle(path) {
        Ok(handle) => is_other_generation(&handle, inode),
        Err(error) => {
            log::debug!("name_to_handle_at {}: {error}", printable_path(path));
            false
        }
    };
    has_inode_number(status, inode) && !system.is_some_and(is_successor)
}

/// Overlay file systems put their own bits on top of the number, and report other devices.
fn has_inode_number(status: &Metadata, inode: Inode) -> bool {
    status.ino() as u32 == inode.number as u32
}

/// What speaks for the file, if anything does; or else what speaks against it.
pub fn judge(
    file: &ElfFile,
    mapping: &FirstMapping,
    place: Place,
    recording: &Attachments,
    system: Option<&dyn LocalSystem>,
) -> Result<Option<Proof>, Mismatch> {
    let is_in_place = place == Place::RecordedPath;
    // Only the kernel's and perf's own records have an inode, and only they are held to the layout.
    if mapping.inode.number == 0 {
        let is_foreign = |release: &String| running::release().as_ref() != Some(release);
        if is_in_place && recording.kernel_release.as_ref().is_some_and(is_foreign) {
            return Err(Mismatch::System);
        }
        return Ok(None);
    }
    // No loader maps part of a page, but `perf inject --jit` says so of the files that it makes.
    let is_made_up = !(mapping.offset | mapping.size).is_multiple_of(PAGE_SIZES[0]);
    if is_in_place && let Ok(found) = file.path.metadata() {
        if !is_inode(&file.path, &found, mapping.inode, system.filter(|_| !is_made_up)) {
            return Err(Mismatch::Inode);
        }
        // A file may have been rewritten in place.
        match found.modified().ok().zip(recording.written) {
            Some((changed, recorded)) if changed > recorded => {
                return Err(Mismatch::Time);
            }
            Some(_) if !starts_like_code(file, mapping) => return Ok(Some(Proof::Inode)),
            _ => {}
        }
    }
    if is_made_up {
        return Ok(is_in_place.then_some(Proof::Inode));
    }
    if !PAGE_SIZES.iter().any(|&page| fits(file, mapping, page)) {
        return Err(Mismatch::Layout);
    }
    Ok(Some(if is_in_place { Proof::Inode } else { Proof::Layout }))
}

/// A file system may give a new file the number of the one that it replaces. Its handle for a file
/// is opaque, but one that holds the inode number holds the generation too.
fn is_other_generation(handle: &[u8], inode: Inode) -> bool {
    let holds = |number: u64| handle.as_chunks().0.contains(&(number as u32).to_ne_bytes());
    inode.generation != 0 && holds(inode.number) && !holds(inode.generation)
}

/// Whether the mapping starts where a loader would start one of the file's code segments. If not,
/// the program mapped the file by itself, and the layout shows nothing.
fn starts_like_code(file: &ElfFile, mapping: &FirstMapping) -> bool {
    let starts = |segment: &Segment| {
        segment.file.start.checked_sub(mapping.offset).is_some_and(|gap| gap < PAGE_SIZES[0])
    };
    mapping.is_as_loaded() && file.loaded().filter(|segment| segment.is_code).any(starts)
}

/// Whether a loader would have made the mapping from this file.
fn fits(file: &ElfFile, mapping: &FirstMapping, page: u64) -> bool {
    let FirstMapping { offset, size, .. } = *mapping;
    let floor = |value: u64| value - value % page;
    let ceiling = |value: u64| floor(value.saturating_add(page - 1));
    let end = offset.saturating_add(size);
    let is_segment = |segment: &Segment| {
        let start = floor(segment.file.start);
        let file_end = ceiling(segment.file.end);
        let memory_end = ceiling(segment.file.start.saturating_add(segment.memory_size));
        if mapping.is_as_loaded() {
            offset == start && (end == file_end || end == memory_end)
        } else {
            // By the time perf attaches, `mprotect` may have split it.
            offset >= start && end <= memory_end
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
            is_other_generation(
                words.map(u32::to_ne_bytes).as_flattened(),
                Inode { number: 70, generation },
            )
        };
        assert!(is_other([70, 6], 5));
        assert!(!is_other([70, 5], 5) && !is_other([5, 70], 5));
        assert!(!is_other([70, 6], 0) && !is_other([1, 2], 5));
    }
}
