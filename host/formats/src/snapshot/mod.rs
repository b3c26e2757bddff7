//! All the threads of one process at one moment: what a core file holds, or a copy of a live process.

mod memory;
mod registers;
mod signal;

pub use memory::SavedMemory;
pub use registers::RegisterLayout;
pub use signal::Signal;

use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::description::Description;
use xunwind_engine::images::{Locator, Missing, PluginAbi};
use xunwind_engine::processes::{ModuleKind, Modules};
use xunwind_model::build_id::BuildId;
use xunwind_model::region::Region;
use xunwind_model::sample::DwarfRegisters;
use xunwind_model::wire::Cursor;

pub struct Snapshot {
    pub pid: u32,
    pub comm: Vec<u8>,
    pub big_endian: bool,
    pub abi: Arc<PluginAbi>,
    /// The program's comes first.
    pub code: Vec<MappedCode>,
    pub memory: SavedMemory,
    /// The one that took the signal comes first.
    pub threads: Vec<Thread>,
    pub signal: Option<Signal>,
    /// What is wrong with the file, to follow "it is".
    pub damage: Option<String>,
}

pub struct Thread {
    pub tid: u32,
    /// A core has only the process's.
    pub comm: Option<Vec<u8>>,
    pub registers: Option<DwarfRegisters>,
    /// The stack pointer, without any bias.
    pub stack_top: Option<u64>,
    /// False for a live thread that stayed in the kernel. At most two of its registers are known.
    pub was_stopped: bool,
    /// The notes that hold its floating-point and vector registers, by type.
    pub float_notes: Vec<(u32, Vec<u8>)>,
}

impl Thread {
    pub fn forget_stack_pointer(&mut self, abi: &PluginAbi) {
        self.stack_top = None;
        if let Some(registers) = &mut self.registers {
            registers.values.set(abi.sheet.sp_column, None);
        }
    }
}

/// An executable region.
pub struct MappedCode {
    pub region: Region,
    pub build_id: Option<BuildId>,
    /// `None` leaves it to the usual search.
    pub binary: Option<Result<Arc<ElfFile>, Missing>>,
}

impl MappedCode {
    pub fn new(region: Region) -> Self {
        Self { region, build_id: None, binary: None }
    }

    /// Code whose binary is known not to be at hand.
    pub fn without_binary(region: Region) -> Self {
        Self { region, build_id: None, binary: Some(Err(Missing::NotFound)) }
    }

    pub fn with_binary(region: Region, binary: Arc<ElfFile>) -> Self {
        Self { region, build_id: binary.build_id.clone(), binary: Some(Ok(binary)) }
    }
}

/// Puts the kernel's pages that the plugin names in the place of whatever was taken to be there.
pub fn name_kernel_pages(code: &mut Vec<MappedCode>, abi: &PluginAbi) {
    for page in &abi.facts.kernel_pages {
        let name = page.name.as_bytes().into();
        let region =
            Region { range: page.start..page.end, name, is_executable: true, ..Region::default() };
        code.retain(|other| other.region.is_file() || !other.region.range.contains(&page.start));
        code.push(MappedCode::without_binary(region));
    }
}

/// Runs the usual search for a binary, before it has been mapped.
pub fn search(locator: &Locator, name: &[u8], id: Option<BuildId>) -> Result<ElfFile, Missing> {
    locator.binary(&Modules::default().intern(name, ModuleKind::File, id))
}

/// Puts a file together from what a process has loaded of it, which has its code and CFI. It starts at
/// `start`, with `headers`. `read` gives up to so many bytes at an address.
pub fn loaded_image(
    headers: &ElfFile,
    start: u64,
    path: &Path,
    read: impl Fn(u64, u64) -> Vec<u8>,
) -> Option<ElfFile> {
    const MAX_SIZE: u64 = 1 << 30;
    let size =
        headers.loaded().map(|segment| segment.file.end).max().filter(|&size| size <= MAX_SIZE)?;
    let bias = start.wrapping_sub(headers.loaded().next()?.address);
    let mut bytes = Vec::new();
    for segment in headers.loaded() {
        let wanted = segment.file.end - segment.file.start;
        let part = read(segment.address.wrapping_add(bias), wanted);
        // Zeros in the place of code or CFI would be taken for the real thing.
        if !segment.is_writable && (part.len() as u64) < wanted {
            return None;
        }
        bytes.resize(size as usize, 0);
        bytes[segment.file.start as usize..][..part.len()].copy_from_slice(&part);
    }
    ElfFile::parse(bytes.into(), path).ok()
}

/// What an ELF header says about the process that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ElfIdentity {
    pub machine: u16,
    pub is_64: bool,
    pub big_endian: bool,
    pub flags: u32,
}

impl ElfIdentity {
    pub fn of(file: &ElfFile) -> Self {
        let ElfFile { machine, is_64, big_endian, flags, .. } = *file;
        Self { machine, is_64, big_endian, flags }
    }

    pub fn pointer_size(self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    pub fn cursor(self, bytes: &[u8]) -> Cursor<'_> {
        Cursor::new(bytes, self.big_endian)
    }

    pub fn description(self) -> Description {
        Description {
            elf_machine: Some((self.machine, self.flags)),
            big_endian: self.big_endian,
            // All that a jitdump holds came before the snapshot, whatever its clock.
            has_monotonic_times: true,
            ..Description::default()
        }
    }
}
