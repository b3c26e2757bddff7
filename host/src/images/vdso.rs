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
        let open_all = |paths: Vec<PathBuf>| {
            paths.into_iter().filter_map(|path| self.locator.open(&path).ok())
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
        let running = || running::vdso().filter(is_recorded_one).filter(fits);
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

    /// Whether the recording is from this machine, with no restart since.
    fn is_same_boot(&self) -> bool {
        let recording = &self.locator.attachments;
        let ended = recording.reference_time.map(|(wall, _)| wall).or(recording.written);
        let boot_time = || self.locator.paths.local_system?.boot_time();
        recording.is_from_this_machine() && ended.is_none_or(|ended| boot_time() < Some(ended))
    }
}
