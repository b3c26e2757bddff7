//! Putting a language's own frames among the native ones.

use super::Origin;
use super::call_stack::Frame;
use super::languages::{LoadedRuntime, SampleView};
use super::memory::Unavailable;
use super::operand::FrameState;
use super::site::SiteKind;
use super::walk::Walk;
use crate::runtimes::language::{
    Caller, GeneratedFrame, Interpreted, NativeFrame, ThreadNotes, Walked,
};
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::RuntimeMemory;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Registers, Value};

/// The runtimes of a sample's process, and what they may read.
pub struct Runtimes<'a> {
    pub loaded: &'a mut [LoadedRuntime],
    pub memory: &'a dyn RuntimeMemory,
    pub time: Option<u64>,
}

impl Walk<'_> {
    /// If the last frame is in a runtime's generated code, replaces it by that runtime's frames, and
    /// moves on to their native caller.
    #[inline(never)]
    pub(super) fn step_through_runtime(
        &mut self,
        frame: Frame,
        max_depth: usize,
    ) -> Option<Result<Frame, Stop>> {
        let site = self.finder.sites.get(frame.site);
        // A core that lists no files does not tell generated code from that of a missing binary.
        if !site.module.is_jit && self.finder.sites.images.binary(&site.module).is_ok() {
            return None;
        }
        self.restore_deferred(frame);
        let (Runtimes { loaded, memory, time }, stack) = (self.runtimes.as_mut()?, &self.memory);
        let view = SampleView {
            images: self.finder.sites.images,
            abi: self.abi,
            stack,
            memory: *memory,
            time: *time,
        };
        let value = &|value: &Value, registers: &Registers, cfa| {
            FrameState { registers, memory: stack, cfa }.value(value).map_err(|unavailable| {
                match unavailable {
                    Unavailable::Memory(address) => stack.stop_at(address),
                    Unavailable::Register(column) => Stop::RegisterUnknown(column),
                    Unavailable::BadExpression => Stop::CorruptUnwindInfo,
                }
            })
        };
        let start = GeneratedFrame {
            pc: frame.address.0,
            sp: frame.sp,
            is_interrupted: site.kind == SiteKind::Exact,
            registers: self.registers,
            value,
            max_depth: max_depth.saturating_sub(self.stack.frames.len()) + 1,
        };
        let (language, Walked { frames, caller }) = loaded.iter_mut().find_map(|runtime| {
            let walked =
                runtime.with_reader(view, |reader, process| reader.walk(&start, process))?;
            Some((runtime.language.number, walked))
        })?;

        self.stack.frames.pop();
        for (index, walked) in frames.iter().enumerate() {
            let origin = if index == 0 { frame.origin } else { Origin::RuntimeTable };
            let own = self.finder.in_language(
                (language, walked.frame.id),
                Some(&walked.frame),
                origin,
            )?;
            let own = Frame { address: ProcessAddress(walked.pc), sp: walked.sp, ..own };
            self.stack.frames.push(own);
            if let Some(observer) = self.scratch.observer.as_mut().filter(|_| index > 0) {
                observer.note_frame(&own, &Registers::default(), &self.abi.sheet);
            }
        }
        Some(caller.and_then(|caller| self.resume_native(caller)))
    }

    fn resume_native(&mut self, Caller { pc, sp, registers }: Caller) -> Result<Frame, Stop> {
        let frame = self.finder.mapped(pc, SiteKind::Return, Origin::RuntimeTable);
        let frame = frame.ok_or(Stop::ImplausibleCaller)?;
        if !self.finder.sites.is_return_target(frame.site)? {
            return Err(Stop::ImplausibleCaller);
        }
        *self.registers = registers;
        Ok(Frame { sp, ..frame })
    }

    /// Adds the frames that interpreters were running, each between the call of the evaluator that
    /// runs it and that one's caller. Returns the reason for the stack's end, which was `stop`.
    #[inline(never)]
    pub(super) fn add_interpreted(&mut self, mut stop: Stop, notes: &mut ThreadNotes) -> Stop {
        let native = self.native_frames();
        let Some(Runtimes { loaded, memory, time }) = &mut self.runtimes else { return stop };
        let (images, stack) = (self.finder.sites.images, &self.memory);
        let view = SampleView { images, abi: self.abi, stack, memory: *memory, time: *time };
        let mut added = Vec::new();
        for runtime in loaded.iter_mut() {
            let found = runtime.with_reader(view, |reader, process| {
                let interpreted = reader.interpreted(&native, process);
                if stack.has_whole_process() {
                    reader.describe_thread(&native, process, notes);
                }
                Some(interpreted)
            });
            let Interpreted { frames, is_incomplete } = found.unwrap_or_default();
            if is_incomplete && !stop.is_incomplete() {
                stop = Stop::InterpretedFramesMissing;
            }
            for (index, frame) in frames {
                let id = (runtime.language.number, frame.id);
                let own = self.finder.in_language(id, Some(&frame), Origin::Interpreter);
                added.extend(own.map(|own| (index, Frame { sp: native[index].sp, ..own })));
            }
        }
        if !added.is_empty() {
            added.sort_by_key(|(index, _)| *index);
            self.insert_after(added, &native);
        }
        stop
    }

    /// Each of `added` has the index of the user frame that it follows.
    fn insert_after(&mut self, added: Vec<(usize, Frame)>, native: &[NativeFrame]) {
        let frames = &mut self.stack.frames;
        let (mut added, mut follows_added) = (added.into_iter().peekable(), false);
        for (index, frame) in frames.split_off(self.stack.kernel_depth).into_iter().enumerate() {
            // A trampoline that an interpreter has made for perf would name its function once more.
            // One at which the walk has ended stays, so that its perf map is read again soon.
            if !(follows_added && native[index].is_jit) || index + 1 == native.len() {
                frames.push(frame);
            }
            follows_added = false;
            while let Some((_, own)) = added.next_if(|(after, _)| *after == index) {
                frames.push(own);
                follows_added = true;
            }
        }
    }

    fn native_frames(&self) -> Vec<NativeFrame> {
        let (frames, sheet) = (self.stack.user_frames(), &self.abi.sheet);
        let bottom = |frame: &Frame| frame.sp.wrapping_add_signed(sheet.stack_bias);
        let native = |(index, frame): (usize, &Frame)| {
            let site = self.finder.sites.get(frame.site);
            let is_on_same_stack = |caller: &&Frame| {
                !matches!(caller.origin, Origin::SignalFrame | Origin::SavedContext)
            };
            let caller = frames.get(index + 1).filter(is_on_same_stack).filter(|_| frame.sp != 0);
            let extent = self.abi.frame_extent(bottom(frame), bottom(caller.unwrap_or(frame)));
            NativeFrame {
                pc: frame.address.0,
                sp: extent.start,
                end: extent.end,
                is_interrupted: site.kind == SiteKind::Exact,
                is_jit: site.module.is_jit,
            }
        };
        frames.iter().enumerate().map(native).collect()
    }
}
