//! From a mapped module to the ELF files that hold its code, CFI and symbols.

mod apk;
mod binary;
mod cache;
mod debug_files;
#[cfg(feature = "debuginfod")]
mod debuginfod;
pub mod elf;
mod identity;
mod index;
mod jit;
mod kernel;
pub mod list;
mod locate;
mod machine;
mod missing;
mod paths;
pub mod perf_map;
pub mod running;
pub mod symtab;
mod sysroot;
pub mod tables;

pub use binary::Binary;
pub use locate::Locator;
pub use machine::{Machine, PluginAbi, register_name};
pub use missing::Missing;
pub use paths::SearchPaths;
pub use sysroot::{Layout, Sysroot};

use crate::address::{ElfAddress, FileOffset};
use crate::build_id::BuildId;
use crate::memo::DenseMemo;
use crate::processes::{Module, ModuleKind, ModuleList};
use elf::ElfFile;
use list::SymbolList;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub struct Images {
    pub machine: Machine,
    pub locator: Arc<Locator>,
    pub modules: ModuleList,
    binaries: DenseMemo<Result<Binary, Missing>>,
    perf_maps: DenseMemo<Option<SymbolList>>,
    kernel_slide: OnceLock<Option<u64>>,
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
        }
    }

    /// The module's binary, which is looked for on first use.
    #[inline]
    pub fn binary(&self, module: &Module) -> Result<&Binary, &Missing> {
        self.binaries.get(module.id, || self.open(module)).as_ref()
    }

    /// The functions that a JIT compiler has listed for the memory that it filled.
    pub fn perf_map(&self, module: &Module) -> Option<&SymbolList> {
        let read = || self.locator.perf_map(&module.path);
        let is_generated = matches!(module.kind, ModuleKind::Generated { .. });
        is_generated.then(|| self.perf_maps.get(module.id, read))?.as_ref()
    }

    /// The recorded build id, or else that of the module's binary.
    pub fn build_id<'a>(&'a self, module: &'a Module) -> Option<&'a BuildId> {
        module.build_id().or_else(|| self.binary(module).ok()?.file.build_id.as_ref())
    }

    /// Gives a module its binary, before any search for it.
    pub fn provide(&self, module: &Module, file: Result<Arc<ElfFile>, Missing>) {
        self.binaries.get(module.id, || self.adopt(module, file?));
    }

    /// The binary that holds an offset in a module, and the address that it states for it.
    pub fn place(&self, module: &Module, offset: FileOffset) -> Option<(&Binary, ElfAddress)> {
        let binary = self.binary(module).ok()?;
        let address = match &module.kind {
            ModuleKind::Kernel { anchor, anchor_address, .. } => {
                let slide = || kernel_slide(binary, anchor, *anchor_address);
                offset.0.wrapping_sub((*self.kernel_slide.get_or_init(slide))?)
            }
            // A jitdump has no segments, nor have the files that an older perf makes of one.
            _ if binary.file.segments.is_empty() && module.is_generated => offset.0,
            _ => binary.file.address_of(offset.0)?,
        };
        Some((binary, ElfAddress(address)))
    }

    /// What shows that `binary` is the one that the module was mapped from.
    pub fn proof(&self, module: &Module, binary: &Binary) -> Option<&'static str> {
        match (module.build_id(), &module.kind) {
            (Some(id), _) if binary.file.is_build(id) => Some("build id"),
            (_, ModuleKind::File) => self.locator.evidence(module, &binary.file).ok()?,
            _ => None,
        }
    }

    /// A file that kept its inode may still have been rewritten, unless its time says otherwise.
    pub fn is_unchanged_in_place(&self, module: &Module, binary: &Binary) -> bool {
        self.locator.attachments.written.is_some() && self.proof(module, binary) == Some("inode")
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
            ModuleKind::Vdso { size, program, is_above_4_gib } => self
                .vdso(module, size, binary_of(program), is_above_4_gib)
                .ok_or(Missing::NotFound)?,
            ModuleKind::Kernel { .. } => self.locator.vmlinux(module.build_id())?,
            _ => return Err(Missing::NotFound),
        };
        self.adopt(module, file.into())
    }

    fn adopt(&self, module: &Module, file: Arc<ElfFile>) -> Result<Binary, Missing> {
        if !self.machine.can_run(&file) {
            let cause = "it is for another architecture than the recording".into();
            return Err(Missing::Unusable { path: file.path.clone(), cause });
        }
        let abi = self.machine.abi_of(&file).cloned();
        Ok(Binary::new(file, &module.path, abi, self.locator.clone()))
    }

    /// perf caches the vdso but does not always record its build id, and one id can stand for the
    /// 64-bit vdso where a compat task had another.
    fn vdso(
        &self,
        module: &Module,
        size: u64,
        program: Option<&Binary>,
        is_64: bool,
    ) -> Option<ElfFile> {
        let fits = |file: &ElfFile| match program {
            Some(Binary { file: program, .. }) => {
                (file.is_64, file.big_endian) == (program.is_64, program.big_endian)
                    && self.machine.is_same_family(file.machine, program.machine)
            }
            None => file.is_64 == is_64 && self.machine.can_run(file),
        };
        let open_all = |paths: Vec<PathBuf>| {
            paths.into_iter().filter_map(|path| self.locator.open(&path).ok())
        };
        let running = || running::vdso().filter(|_| self.is_kernel_running()).filter(fits);
        if let Some(id) = module.build_id() {
            let paths = [self.locator.caches.paths(id, "vdso"), self.locator.by_build_id(id)];
            let mut copies = open_all(paths.concat()).chain(running::vdso());
            if let Some(file) = copies.find(|file| file.is_build(id)).filter(fits) {
                return Some(file);
            }
        }
        running().or_else(|| {
            let names = ["[vdso]", "[vdso32]", "[vdsox32]"];
            let cached = names.iter().flat_map(|name| self.locator.caches.builds(name, "vdso"));
            let mut fitting: Vec<_> = open_all(cached.collect()).filter(fits).collect();
            fitting.retain(|file| file.bytes.len() as u64 == size);
            fitting.dedup_by(|a, b| a.build_id == b.build_id);
            // The home cache may hold other kernels' alone, so the recorded one must have been there.
            let kernel = self.kernel().and_then(Module::build_id);
            let is_cache_of_kernel = self.locator.caches.are_chosen
                || kernel.is_some_and(|id| self.locator.caches.find(id, "kallsyms").is_some());
            let is_unchallenged = module.build_id().is_none() || !is_64;
            fitting.pop().filter(|_| fitting.is_empty() && is_cache_of_kernel && is_unchallenged)
        })
    }
}

/// How far the running kernel was from the addresses in its image. Unknown if perf could not see.
fn kernel_slide(vmlinux: &Binary, anchor: &str, anchor_address: u64) -> Option<u64> {
    let mut symbols = vmlinux.file_with(".symtab")?.symbols(object::elf::SHT_SYMTAB)?.iter();
    let stated = symbols.find(|symbol| symbol.name() == anchor.as_bytes())?.value;
    (anchor_address != 0).then(|| anchor_address.wrapping_sub(stated))
}
