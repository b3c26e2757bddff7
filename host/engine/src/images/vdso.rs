//! Finding the code that the kernel maps into every process.

use super::module::{Module, ModuleKind};
use super::{Binary, Images, running};
use std::path::PathBuf;
use xunwind_debuginfo::elf::ElfFile;

impl Images {
    /// perf caches the vdso but does not always record its build id, and one id can stand for the
    /// 64-bit vdso where a compat task had another.
    pub(super) fn vdso(&self, module: &Module, program: Option<&Binary>) -> Option<ElfFile> {
        let ModuleKind::Vdso { size, is_above_4_gib: is_64, .. } = module.kind else { return None };
        let fits = |file: &ElfFile| match program {
            Some(Binary { file: program, .. }) => {
                (file.is_64, file.big_endian) == (program.is_64, program.big_endian)
                    && self.machine.is_same_family(file.machine, program.machine)
            }
            None => file.is_64 == is_64 && self.machine.can_run(file),
        };
        let is_recorded_one = |file: &ElfFile| match self.kernel().and_then(Module::build_id) {
            Some(kernel) => running::is_running(kernel),
            // An event that leaves out the kernel brings no build id of it either.
            None => {
                module.build_id().is_none()
                    && file.bytes.len() as u64 == size
                    && self.is_same_boot()
            }
        };
        if let Some(id) = module.build_id() {
            let paths = [self.locator.caches.paths(id, "vdso"), self.locator.by_build_id(id)];
            let mut copies = self.open_each(paths.concat()).chain(running::vdso());
            if let Some(file) = copies.find(|file| file.is_build(id)).filter(fits) {
                return Some(file);
            }
        }
        if let Some(file) = running::vdso().filter(is_recorded_one).filter(fits) {
            return Some(file);
        }
        // A build id that was recorded for a 64-bit vdso is right, so no other build will do.
        if module.build_id().is_some() && is_64 {
            return None;
        }
        self.only_cached_vdso(|file| fits(file) && file.bytes.len() as u64 == size)
    }

    /// The vdso in the build-id caches that `fits`, unless several do.
    fn only_cached_vdso(&self, fits: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
        let caches = &self.locator.caches;
        // The home cache may hold only other kernels' vdsos, unless it has the recorded kernel too.
        let kernel = self.kernel().and_then(Module::build_id);
        let has_kernel = || kernel.is_some_and(|id| caches.find(id, "kallsyms").is_some());
        if !caches.are_chosen && !has_kernel() {
            return None;
        }
        let names = ["[vdso]", "[vdso32]", "[vdsox32]"];
        let paths = names.iter().flat_map(|name| caches.builds(name, "vdso")).collect();
        let mut fitting: Vec<_> = self.open_each(paths).filter(fits).collect();
        fitting.dedup_by(|a, b| a.build_id == b.build_id);
        if fitting.len() == 1 { fitting.pop() } else { None }
    }

    fn open_each(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = ElfFile> {
        paths.into_iter().filter_map(|path| self.locator.try_open(&path))
    }

    /// Whether the recording is from this machine, with no restart since.
    fn is_same_boot(&self) -> bool {
        let recording = &self.locator.attachments;
        let ended = recording.reference_time.map(|(wall, _)| wall).or(recording.written);
        let boot_time = || self.locator.paths.local_system?.boot_time();
        recording.is_from_this_machine() && ended.is_none_or(|ended| boot_time() < Some(ended))
    }
}
