//! From a mapped module to the ELF files that hold its code, CFI and symbols.

mod binary;
mod cache;
mod containers;
mod debug_files;
mod identity;
mod index;
mod jit_files;
mod kernel;
mod local_system;
mod locate;
mod machine;
mod missing;
pub mod module;
mod paths;
pub mod running;
mod sysroot;
mod vdso;

pub use binary::Binary;
pub use containers::{ApkMember, Containers, FileKind, SymbolServers};
pub use identity::{Mismatch, Proof};
pub use local_system::{LocalSystem, RunningProcess, START_TIME_SLACK};
pub use locate::Locator;
pub use machine::{Machine, PluginAbi, register_name};
pub use missing::Missing;
pub use paths::SearchPaths;
pub use sysroot::{Layout, Sysroot};

use crate::description::StoredFiles;
use module::{Module, ModuleKind, ModuleList};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::jit_code::JitCode;
use xunwind_debuginfo::jitdump::JitDump;
use xunwind_debuginfo::ready_to_run;
use xunwind_debuginfo::symbol_list::SymbolList;
use xunwind_model::address::{ElfAddress, FileOffset};
use xunwind_model::build_id::BuildId;
use xunwind_model::memo::DenseMemo;
use xunwind_model::text::printable_path;

/// The binary of each module, which is found when it is first needed.
pub struct Images {
    pub machine: Machine,
    pub locator: Arc<Locator>,
    pub modules: ModuleList,
    binaries: DenseMemo<Result<Box<Binary>, Missing>>,
    perf_maps: DenseMemo<Option<Arc<SymbolList>>>,
    kernel_slide: OnceLock<Option<u64>>,
    opened_bytes: AtomicU64,
}

impl Images {
    pub fn new(machine: Machine, locator: Arc<Locator>, modules: ModuleList) -> Self {
        Self {
            machine,
            locator,
            modules,
            binaries: DenseMemo::default(),
            perf_maps: DenseMemo::default(),
            kernel_slide: OnceLock::new(),
            opened_bytes: AtomicU64::new(0),
        }
    }

    /// The module's binary, which is looked for on first use.
    #[inline]
    pub fn binary(&self, module: &Module) -> Result<&Binary, &Missing> {
        self.binaries.get(module.id, || self.search(module)).as_deref()
    }

    #[cold]
    fn search(&self, module: &Module) -> Result<Box<Binary>, Missing> {
        let result = self.open(module);
        match &result {
            Ok(binary) => {
                log::debug!("{}: using {}", module.name, printable_path(&binary.file.path));
            }
            Err(missing) => log::debug!("{}: no binary: {missing}", module.name),
        }
        result.map(Box::new)
    }

    /// Where files are looked for.
    pub fn search_paths(&self) -> &SearchPaths {
        &self.locator.paths
    }

    /// The files that the recording holds inside itself.
    pub fn stored_files(&self) -> &Arc<StoredFiles> {
        &self.locator.attachments.stored
    }

    /// Whether the user chose the build-id cache, so that it can be taken to be the recorded machine's.
    pub fn has_chosen_cache(&self) -> bool {
        self.locator.caches.are_chosen
    }

    /// The functions that a JIT compiler has listed for the memory that it filled.
    pub fn perf_map(&self, module: &Module) -> Option<&SymbolList> {
        self.shared_perf_map(module).map(Arc::as_ref)
    }

    fn shared_perf_map(&self, module: &Module) -> Option<&Arc<SymbolList>> {
        let ModuleKind::Anonymous { pid, start_time, parent } = module.kind else { return None };
        let read = || {
            let parent = parent.and_then(|id| self.modules.get(id as usize));
            let inherited = parent.and_then(|parent| self.shared_perf_map(parent)).cloned();
            let Some(mut own) = self.locator.perf_map(pid, start_time) else { return inherited };
            own.inherited = inherited;
            Some(own.into())
        };
        self.perf_maps.get(module.id, read).as_ref()
    }

    /// The recorded build id, or else that of the module's binary. An id that perf read from
    /// another file at the same path is not the module's.
    pub fn build_id<'a>(&'a self, module: &'a Module) -> Option<&'a BuildId> {
        if module.declarations > 0
            && matches!(self.binary(module), Err(Missing::AnotherFile { .. }))
        {
            return None;
        }
        module.build_id().or_else(|| self.binary(module).ok()?.file.build_id.as_ref())
    }

    /// Whether the module has been given its binary, or that has been looked for.
    pub fn is_open(&self, module: &Module) -> bool {
        self.binaries.peek(module.id).is_some()
    }

    /// Gives a module its binary, before any search for it.
    pub fn provide(&self, module: &Module, file: Result<Arc<ElfFile>, Missing>) {
        self.binaries.get(module.id, || self.adopt(module, file?).map(Box::new));
    }

    /// Gives a module the binary that it had as `old_module` of `old`. The file is not opened again,
    /// since another may be at its path by now.
    pub fn take_over(&self, module: &Module, old: &Self, old_module: &Module) {
        if let Some(list) = old.perf_maps.peek(old_module.id) {
            self.perf_maps.get(module.id, || list.clone());
        }
        self.binaries.get(module.id, || {
            let old_binary = old.binary(old_module).map_err(Clone::clone)?;
            let mut binary = self.adopt(module, old_binary.file.clone())?;
            binary.share_tables(old_binary);
            Ok(Box::new(binary))
        });
    }

    /// The binaries that are held, with their modules.
    pub fn opened(&self) -> impl Iterator<Item = (&Module, &Binary)> {
        let binary_of = |module: &Module| self.binaries.peek(module.id)?.as_deref().ok();
        self.modules.iter().filter_map(move |(_, module)| Some((&**module, binary_of(module)?)))
    }

    /// The size of the files of all the binaries that are held.
    #[inline]
    pub fn opened_bytes(&self) -> u64 {
        self.opened_bytes.load(Ordering::Relaxed)
    }

    /// The binary that holds an offset in a module, and the address that it states for it.
    pub fn place(&self, module: &Module, offset: FileOffset) -> Option<(&Binary, ElfAddress)> {
        let binary = self.binary(module).ok()?;
        let address = match &module.kind {
            ModuleKind::Kernel { anchor, anchor_address, .. } => {
                let find_slide = || kernel_slide(binary, anchor, *anchor_address);
                let slide = *self.kernel_slide.get_or_init(find_slide);
                offset.0.wrapping_sub(slide?)
            }
            // A jitdump has no segments, nor have the files that an older perf makes of one.
            _ if binary.file.segments.is_empty() && module.is_jit => offset.0,
            _ => binary.file.address_of(offset.0)?,
        };
        Some((binary, ElfAddress(address)))
    }

    /// What shows that `binary` is the one that the module was mapped from.
    pub fn proof(&self, module: &Module, binary: &Binary) -> Option<Proof> {
        match (module.build_id(), &module.kind) {
            (Some(id), _) if binary.file.is_build(id) => Some(Proof::BuildId),
            (_, ModuleKind::File) => self.locator.evidence(module, &binary.file).ok()?,
            _ => None,
        }
    }

    /// Whether the binary has the recorded inode, and was not written to after the recording. Only a
    /// recording with a time of its own can show that.
    pub fn is_unchanged_in_place(&self, module: &Module, binary: &Binary) -> bool {
        self.locator.attachments.written.is_some()
            && self.proof(module, binary) == Some(Proof::Inode)
    }

    /// The recorded kernel, once its mapping has been read.
    pub fn kernel(&self) -> Option<&Module> {
        let mut modules = self.modules.iter().map(|(_, module)| &**module);
        modules.find(|module| matches!(module.kind, ModuleKind::Kernel { .. }))
    }

    /// Whether we run on the very kernel build that recorded.
    pub fn is_kernel_running(&self) -> bool {
        self.kernel().and_then(Module::build_id).is_some_and(running::is_running)
    }

    fn open(&self, module: &Module) -> Result<Binary, Missing> {
        let binary_of = |id: Option<u32>| self.binary(self.modules.get(id? as usize)?).ok();
        let file = match module.kind {
            ModuleKind::File => self.locator.binary(module)?,
            ModuleKind::JitDump { program, .. } => {
                return self.open_jitdump(module, binary_of(program));
            }
            ModuleKind::Vdso { program, .. } => {
                self.vdso(module, binary_of(program)).ok_or(Missing::NotFound)?
            }
            ModuleKind::Kernel { .. } => self.locator.vmlinux(module.build_id())?,
            _ if module.is_lost() => return Err(Missing::MappingLost),
            _ => return Err(Missing::NotFound),
        };
        self.adopt(module, file.into())
    }

    /// A dump states no class or flags, so its code has the ABI of the program that wrote it.
    fn open_jitdump(&self, module: &Module, program: Option<&Binary>) -> Result<Binary, Missing> {
        let dump = module.jitdump.get().ok_or(Missing::NotFound)?.clone();
        let mut usual = [true, false].into_iter().filter_map(|is_64| self.machine.usual_abi(is_64));
        let by_machine = || usual.find(|abi| abi.sheet.elf.machines.contains(&dump.machine));
        let abi = program.and_then(|program| program.abi.as_ref()).or_else(by_machine);
        let file = ElfFile {
            path: dump.path.clone(),
            big_endian: dump.big_endian,
            is_64: abi.is_none_or(|abi| abi.sheet.elf.is_64),
            machine: dump.machine,
            flags: program.map_or(0, |program| program.file.flags),
            ..ElfFile::default()
        };
        let code = JitCode::new(dump, file.pointer_size());
        let mut binary = Binary::new(file, &module.path, abi.cloned(), self.locator.clone());
        binary.jit = Some(code);
        Ok(binary)
    }

    /// Makes a file the module's binary, with the ABI that fits it.
    fn adopt(&self, module: &Module, file: Arc<ElfFile>) -> Result<Binary, Missing> {
        self.opened_bytes.fetch_add(file.bytes.len() as u64, Ordering::Relaxed);
        if let Some(precompiled) = ready_to_run::parse(&file.bytes, &file.path) {
            let abi = self.machine.usual_abi(file.is_64).cloned();
            let methods = JitDump::of_ranges(&file.path, &file.bytes, precompiled.methods);
            let code = JitCode::new(methods.into(), file.pointer_size());
            let mut binary = Binary::new(file, &module.path, abi, self.locator.clone());
            binary.jit = Some(code);
            return Ok(binary);
        }
        if !self.machine.can_run(&file) {
            let cause = "it is for another architecture than the recording".into();
            return Err(Missing::Unusable { path: file.path.clone(), cause });
        }
        let abi = self.machine.abi_of(&file).cloned();
        Ok(Binary::new(file, &module.path, abi, self.locator.clone()))
    }
}

/// How far the running kernel was from the addresses in its image. Unknown if perf could not see.
fn kernel_slide(vmlinux: &Binary, anchor: &str, anchor_address: u64) -> Option<u64> {
    let mut symbols = vmlinux.file_with(".symtab")?.symbols(object::elf::SHT_SYMTAB)?.iter();
    let stated = symbols.find(|symbol| symbol.name() == anchor.as_bytes())?.value;
    (anchor_address != 0).then(|| anchor_address.wrapping_sub(stated))
}
