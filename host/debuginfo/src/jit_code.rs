//! A jitdump as a binary.

use crate::cfi::{Corrupt, Fde, FrameSection, Placed, SectionKind};
use crate::function::plain_function;
use crate::jitdump::JitDump;
use std::sync::Arc;
use xunwind_model::memo::DenseMemo;
use xunwind_plugin_api::Function;

pub struct JitCode {
    pub dump: Arc<JitDump>,
    pointer_size: u8,
    /// By function.
    frames: Box<DenseMemo<Box<FrameSection>>>,
}

impl JitCode {
    pub fn new(dump: Arc<JitDump>, pointer_size: u8) -> Self {
        Self { dump, pointer_size, frames: Box::default() }
    }

    pub fn function_before(&self, address: u64) -> Option<Function<'_>> {
        let function = self.dump.function(self.dump.index_before(address)?);
        Some(plain_function(function.range(), function.name))
    }

    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let function = self.dump.function_at(address);
        function.map_or(&[], |function| &function.code[(address - function.start) as usize..])
    }

    pub fn fde_at(&self, address: u64) -> Result<Option<Fde<'_>>, Corrupt> {
        let Some(index) = self.dump.index_before(address) else { return Ok(None) };
        let function = self.dump.function(index);
        if function.eh_frame.is_empty() {
            return Ok(None);
        }
        let read = || {
            let data = Placed {
                address: function.eh_frame_address(),
                bytes: self.dump.shared(function.eh_frame),
            };
            let (kind, big_endian) = (SectionKind::EhFrame, self.dump.big_endian);
            FrameSection::new(kind, data, None, big_endian, self.pointer_size).into()
        };
        self.frames.get(index as u32, read).fde_at(address)
    }

    pub fn has_cfi(&self) -> bool {
        self.dump.functions().any(|function| !function.eh_frame.is_empty())
    }
}
