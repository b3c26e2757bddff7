//! A jitdump as a binary.

use super::elf::ElfFile;
use super::{Binary, Images, Missing};
use crate::cfi::{Corrupt, Fde, FrameSection, Placed, SectionKind};
use crate::memo::DenseMemo;
use crate::processes::Module;
use crate::sources::jitdump::JitDump;
use std::sync::Arc;
use xunwind_plugin_api::Function;

pub struct JitCode {
    pub dump: Arc<JitDump>,
    pointer_size: u8,
    /// By function.
    frames: DenseMemo<Box<FrameSection>>,
}

impl JitCode {
    pub fn function_before(&self, address: u64) -> Option<Function<'_>> {
        let function = &self.dump.functions[self.dump.index_before(address)?];
        let (range, name) = (function.range(), function.name[..].into());
        Some(Function { start: range.start, end: range.end, name, mode_bit: false, other: 0 })
    }

    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let function = self.dump.function_at(address);
        function.map_or(&[], |function| &function.code[(address - function.start) as usize..])
    }

    pub fn fde_at(&self, address: u64) -> Result<Option<Fde<'_>>, Corrupt> {
        let Some(index) = self.dump.index_before(address) else { return Ok(None) };
        let read = || {
            let function = &self.dump.functions[index];
            let data =
                Placed { address: function.eh_frame_address(), bytes: function.eh_frame.clone() };
            let (kind, big_endian) = (SectionKind::EhFrame, self.dump.big_endian);
            FrameSection::new(kind, data, None, big_endian, self.pointer_size).into()
        };
        self.frames.get(index as u32, read).fde_at(address)
    }

    pub fn has_cfi(&self) -> bool {
        self.dump.functions.iter().any(|function| !function.eh_frame.is_empty())
    }
}

impl Images {
    /// A dump states no class or flags, so its code has the ABI of the program that wrote it.
    pub(super) fn open_jitdump(
        &self,
        module: &Module,
        program: Option<&Binary>,
    ) -> Result<Binary, Missing> {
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
        let code =
            JitCode { dump, pointer_size: file.pointer_size(), frames: DenseMemo::default() };
        let mut binary = Binary::new(file, &module.path, abi.cloned(), self.locator.clone());
        binary.jit = Some(code);
        Ok(binary)
    }
}
