//! HotSpot 11 to 25, the Java virtual machine of OpenJDK.
//!
//! Java's frames lie on the native stack. The tables that `libjvm.so` exports say where the virtual
//! machine has its code and its methods, and the plugin says how a frame is laid out.

mod code_cache;
mod interpreter;
mod methods;
mod nmethod;
mod perf_map;
mod stream;
mod tables;
mod threads;
mod walk;

pub use perf_map::HOTSPOT;

use super::language::{
    FrameReader, GeneratedFrame, Language, Library, NativeFrame, NoReader, Process, ThreadNotes,
    Walked,
};
use crate::description::language_frames::{LanguageFrame, SourcePosition};
use crate::plugins::Feature;
use code_cache::CodeCache;
use interpreter::InterpreterCode;
use methods::Methods;
use std::ops::RangeInclusive;
use std::sync::Arc;
use tables::Tables;
use threads::ThreadNames;
use walk::JavaWalk;

pub const JAVA: Language = Language {
    name: "Java",
    number: 2,
    may_be_in: HOTSPOT.is_in,
    open: |library, process| Ok(Box::new(Jvm::new(library, process)?)),
    frame_chain: None,
};

/// The releases whose frames are known to be as the plugins state them.
const RELEASES: RangeInclusive<u64> = 11..=25;
/// From this release on, compressed streams have a bias.
const FIRST_WITH_BIAS: u64 = 20;

struct Jvm {
    tables: Tables,
    bias: u8,
    code_cache: CodeCache,
    methods: Methods,
    interpreter: InterpreterCode,
    /// Where Java code returns to when native code has called it.
    call_stub_return: u64,
    call_stub: Arc<LanguageFrame>,
    /// Stands for an interpreted frame that is being built or left.
    interpreter_frame: Arc<LanguageFrame>,
    thread_names: Option<ThreadNames>,
}

impl Jvm {
    fn new(library: &Library<'_>, process: &Process<'_>) -> Result<Self, NoReader> {
        let memory = process.later;
        let tables = Tables::read(library, memory)?;
        let left_out = |cause: String| {
            NoReader::Unsupported(format!("Java's own frames are left out, as {cause}"))
        };
        if process.abi.facts.hotspot.is_none() {
            return Err(left_out(process.abi.plugin.lacks(Feature::JavaFrames).to_string()));
        }
        let release = tables.field(&["Abstract_VM_Version::_vm_major_version"]);
        let release = release.and_then(|field| field.value(memory)).filter(|&release| release != 0);
        let release = release.ok_or(NoReader::NotReady)?;
        // Up to Java 8 this number was HotSpot's own, and reached 25.
        let release = if tables.size_of("JVMFlag").is_some() { release } else { 8 };
        if !RELEASES.contains(&release) {
            let (first, last) = RELEASES.into_inner();
            return Err(left_out(format!(
                "it is release {release}: xunwind reads HotSpot {first} to {last}"
            )));
        }
        let bias = u8::from(release >= FIRST_WITH_BIAS);
        let named = |name| LanguageFrame::new(vec![SourcePosition::named(name)]);
        let set_up = || {
            let call_stub_return = tables.field(&["StubRoutines::_call_stub_return_address"])?;
            Some(Self {
                // The interpreter is generated after all the rest is there.
                interpreter: InterpreterCode::new(&tables, memory)?,
                call_stub_return: call_stub_return.value(memory)?,
                code_cache: CodeCache::new(&tables, bias, memory)?,
                methods: Methods::new(&tables, bias)?,
                call_stub: named("call_stub"),
                interpreter_frame: named("Interpreter"),
                thread_names: None,
                bias,
                tables,
            })
        };
        set_up().ok_or(NoReader::NotReady)
    }
}

impl FrameReader for Jvm {
    fn walk(&mut self, start: &GeneratedFrame<'_>, process: &Process<'_>) -> Option<Walked> {
        let facts = process.abi.facts.hotspot.as_ref().into_option()?;
        if !self.code_cache.contains(start.pc) {
            return None;
        }
        JavaWalk { jvm: self, facts, start, process }.run()
    }

    fn describe_thread(
        &mut self,
        native: &[NativeFrame],
        process: &Process<'_>,
        notes: &mut ThreadNotes,
    ) {
        let read = || ThreadNames::read(&self.tables, self.bias, process.later).unwrap_or_default();
        let names = self.thread_names.get_or_insert_with(read);
        notes.name = native.last().and_then(|frame| names.of_stack(frame.sp));
    }
}
