//! The arguments and locals of a thread's frames.

use super::memory::Memory;
use super::{Inspection, Thread};
use rayon::prelude::*;
use std::cell::OnceCell;
use xunwind_debuginfo::cfi::CfaRule;
use xunwind_debuginfo::dwarf::DebugInfo;
use xunwind_debuginfo::dwarf::object::ObjectReader;
use xunwind_debuginfo::dwarf::types::Catalog;
use xunwind_debuginfo::dwarf::variables::{
    Callee, FrameCode, RegisterRead, StoppedThread, Variable, variables_of,
};
use xunwind_engine::code::{Decoder, Flow};
use xunwind_engine::images::Binary;
use xunwind_engine::plugins::Feature;
use xunwind_engine::processes::ModuleId;
use xunwind_engine::unwind::{Frame, Origin};
use xunwind_model::memo::Memo;

/// By frame, the variables of each function that runs there, innermost first. It is empty for a frame
/// that has no debug information, or that was not asked for.
pub type FrameVariables = Vec<Vec<Vec<Variable>>>;

impl Inspection<'_> {
    /// The variables of each thread. `wanted_frames` tells for each of a thread's frames whether
    /// its variables are wanted. The engine must have been opened with `Detail::Variables`.
    pub fn variables(
        &self,
        wanted_frames: impl Fn(&Thread) -> Vec<bool> + Sync,
    ) -> Vec<FrameVariables> {
        let catalogs = Memo::<ModuleId, Catalog<'_>>::default();
        let pointer_size = self.snapshot.abi.sheet.pointer_size();
        let of_thread = |thread: &Thread| {
            let frames = Frames::new(self, thread);
            let mut variables = vec![Vec::new(); thread.stack.frames.len()];
            let is_wanted = wanted_frames(thread);
            for (number, &index) in
                frames.real.iter().enumerate().filter(|(_, index)| is_wanted[**index])
            {
                let frame = &thread.stack.frames[index];
                let Some(DescribedCode { debug_info, .. }) = self.described_code(frame) else {
                    continue;
                };
                let module = self.engine.module_of(frame.site);
                let catalog = catalogs.get(module.id, || Catalog::new(debug_info, pointer_size, 1));
                let mut scopes = variables_of(&frames, number, catalog);
                if !self.engine.symbolizer().options.inline {
                    scopes.drain(..scopes.len().saturating_sub(1));
                }
                variables[index] = scopes;
            }
            variables
        };
        let abi = &self.snapshot.abi;
        if abi.plugin.interface_version().minor < 2 {
            self.engine.warnings().add(abi.plugin.lacks(Feature::FloatRegisters).to_string());
        }
        self.threads.par_iter().map(of_thread).collect()
    }

    /// Whether debug information describes the frame's function, and not as assembly code.
    pub(super) fn is_compiled(&self, frame: &Frame) -> bool {
        let function = || {
            let DescribedCode { binary, debug_info, address, .. } = self.described_code(frame)?;
            debug_info.die(debug_info.functions_at(address, binary.function_at(address)).next()?)
        };
        function().is_some_and(|function| !function.is_assembly())
    }

    /// Go's debug information places variables in registers that no longer hold them, so it is not used.
    fn described_code(&self, frame: &Frame) -> Option<DescribedCode<'_>> {
        let engine = self.engine;
        let (binary, stated) = engine.place(frame.site)?;
        if binary.symbols().go_function_at(stated.0).is_some() {
            return None;
        }
        Some(DescribedCode {
            binary,
            debug_info: engine.symbolizer().debug_info(engine.module_of(frame.site), binary)?,
            address: stated.0.wrapping_sub(engine.lookup_adjustment(frame.site)),
            bias: frame.address.0.wrapping_sub(stated.0),
        })
    }
}

/// Where a frame is in a binary that has debug information. `address` and `bias` are `FrameCode`'s.
struct DescribedCode<'a> {
    binary: &'a Binary,
    debug_info: &'a DebugInfo,
    address: u64,
    bias: u64,
}

/// One thread, as the evaluation of locations asks about it.
struct Frames<'a> {
    inspection: &'a Inspection<'a>,
    thread: &'a Thread,
    memory: Memory<'a>,
    /// The indices of the frames that are no restored tail calls.
    real: Vec<usize>,
    /// For each of those.
    code: Vec<OnceCell<Option<FrameCode<'a>>>>,
}

impl<'a> Frames<'a> {
    fn new(inspection: &'a Inspection<'a>, thread: &'a Thread) -> Self {
        let frames = &thread.stack.frames;
        let real: Vec<_> =
            (0..frames.len()).filter(|&index| frames[index].origin != Origin::TailCall).collect();
        let code = vec![OnceCell::new(); real.len()];
        Self { inspection, thread, memory: inspection.memory(thread), real, code }
    }

    fn code_of(&self, index: usize) -> Option<FrameCode<'a>> {
        let (engine, frame) = (self.inspection.engine, &self.thread.stack.frames[index]);
        let DescribedCode { binary, debug_info, address, bias } =
            self.inspection.described_code(frame)?;
        let mut functions = debug_info.functions_at(address, binary.function_at(address));
        let function = functions.next()?;
        // Functions that the linker has folded share their code, but not their variables.
        let name = debug_info.identify(function).name;
        if functions.any(|other| debug_info.identify(other).name != name) {
            return None;
        }
        let registers = self.inspection.registers(self.thread, index)?;
        // The last frame has a CFA too, though it has led to no caller.
        let cfa = registers.cfa.or_else(|| {
            match binary.row_at(address, &self.inspection.snapshot.abi.sheet).ok().flatten()?.cfa {
                CfaRule::Offset { column, offset } => {
                    Some(registers.get(column)?.wrapping_add_signed(offset))
                }
                CfaRule::Expression(_) => None,
            }
        });
        let is_interrupted = engine.lookup_adjustment(frame.site) == 0;
        let instruction = || Decoder::of(binary)?.at(address);
        Some(FrameCode {
            debug_info,
            function,
            address,
            bias,
            is_interrupted,
            is_returning: is_interrupted && instruction().is_some_and(|it| it.flow == Flow::Return),
            sp: frame.sp,
            cfa,
        })
    }
}

impl StoppedThread for Frames<'_> {
    fn reader(&self) -> ObjectReader<'_> {
        self.memory.reader()
    }

    fn frame(&self, number: usize) -> Option<FrameCode<'_>> {
        *self.code.get(number)?.get_or_init(|| self.code_of(self.real[number]))
    }

    fn register(&self, number: usize, wanted: RegisterRead) -> Option<u128> {
        self.inspection.register(self.thread, *self.real.get(number)?, wanted)
    }

    fn was_called_directly(&self, number: usize, callee: Option<Callee<'_>>) -> bool {
        let engine = self.inspection.engine;
        let check = || {
            let [own, caller] = [number, number + 1]
                .map(|number| self.thread.stack.frames.get(*self.real.get(number)?));
            let (own, caller, code) = (own?, caller?, self.frame(number)?);
            let (binary, _) = engine.place(own.site)?;
            let function = binary.function_at(code.debug_info.die(code.function)?.code()?.entry)?;
            // A call may skip a function's first instructions, as on powerpc.
            let is_own =
                |address| binary.function_at(address).is_some_and(|it| it.start == function.start);
            let (callers_binary, _) = engine.place(caller.site)?;
            let target = engine
                .call_target(caller.site)
                .filter(|&target| callers_binary.stub_at(target).is_none());
            Some(match (target, callee) {
                (Some(target), _) => std::ptr::eq(binary, callers_binary) && is_own(target),
                (None, Some(Callee::At(target))) => is_own(target.wrapping_sub(code.bias)),
                (None, Some(Callee::Declared(identity))) => {
                    identity.name == Some(function.name.as_slice())
                }
                (None, None) => false,
            })
        };
        check().unwrap_or(false)
    }
}
