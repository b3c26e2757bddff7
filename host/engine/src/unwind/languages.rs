//! The readers of the runtimes in each process, and what they may read for a sample.

use super::memory::StackMemory;
use crate::images::{Images, Machine, PluginAbi};
use crate::processes::{AddressSpace, Mapping, ModuleKind};
use crate::runtimes::LANGUAGES;
use crate::runtimes::frame_chain::FrameChain;
use crate::runtimes::language::{FrameReader, Language, Library, NoReader, Process};
use crate::runtimes::reader::Reader;
use foldhash::HashMap;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::RuntimeMemory;

/// By pid. It refers to no site or module, so it may outlast an engine.
#[derive(Default)]
pub struct Languages(HashMap<u32, ProcessRuntimes>);

#[derive(Default)]
struct ProcessRuntimes {
    /// That of the address space in which they were looked for.
    version: u64,
    runtimes: Vec<LoadedRuntime>,
}

/// A binary that may hold a language's runtime.
pub struct LoadedRuntime {
    pub language: &'static Language,
    file: Arc<ElfFile>,
    bias: u64,
    state: State,
}

enum State {
    /// It is worth opening for samples from this time on.
    Unopened(u64),
    Open(Box<dyn FrameReader>),
    Absent,
}

/// One sample's view of its process.
#[derive(Clone, Copy)]
pub struct SampleView<'a> {
    pub images: &'a Images,
    pub abi: &'a PluginAbi,
    pub stack: &'a StackMemory<'a>,
    pub memory: &'a dyn RuntimeMemory,
    pub time: Option<u64>,
}

impl Languages {
    pub fn of(&mut self, pid: u32, space: &AddressSpace, images: &Images) -> &mut [LoadedRuntime] {
        let known = self.0.entry(pid).or_default();
        if known.version != space.version() {
            known.version = space.version();
            let mut earlier = std::mem::take(&mut known.runtimes);
            for new in space.mappings().flat_map(|mapping| candidates(mapping, space, images)) {
                let is_same = |other: &LoadedRuntime| {
                    (other.language.number, other.bias, &other.file.path)
                        == (new.language.number, new.bias, &new.file.path)
                };
                if !known.runtimes.iter().any(is_same) {
                    let kept = earlier.extract_if(.., |other| is_same(other)).next();
                    known.runtimes.push(kept.unwrap_or(new));
                }
            }
        }
        &mut known.runtimes
    }

    /// Whether a process that has had a sample may hold a runtime whose frames can be read.
    pub fn has_runtime(&self, pid: u32) -> bool {
        let mut runtimes = self.0.get(&pid).into_iter().flat_map(|known| &known.runtimes);
        runtimes.any(|runtime| !matches!(runtime.state, State::Absent))
    }

    /// Call it when a process has ended or has executed another program.
    pub fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }
}

fn candidates<'a>(
    mapping: &'a Mapping,
    space: &'a AddressSpace,
    images: &'a Images,
) -> impl Iterator<Item = LoadedRuntime> + 'a {
    let module = &mapping.module;
    LANGUAGES.iter().filter_map(move |&language| {
        if module.kind != ModuleKind::File
            || !language.is_candidate(module.short_name(), space.is_program(module))
        {
            return None;
        }
        let file = images.binary(module).ok()?.file.clone();
        let bias = file.load_bias(mapping.range.start.0, mapping.offset.0)?;
        Some(LoadedRuntime { language, file, bias, state: State::Unopened(0) })
    })
}

/// Whether a file is worth opening for [`frame_chain_in`].
pub fn may_hold_interpreter(file_name: &str, is_program: bool) -> bool {
    let is_candidate = |language: &&Language| language.is_candidate(file_name, is_program);
    LANGUAGES.iter().copied().filter(is_candidate).any(Language::is_interpreted)
}

/// What the recorder must copy at each sample of a process that has mapped this code of a binary.
/// `start` is the mapping's address, and `offset` its place in the file.
pub fn frame_chain_in(
    file: &ElfFile,
    (start, offset): (u64, u64),
    machine: &Machine,
) -> Option<FrameChain> {
    let wide_alignment = machine.abi_of(file)?.facts.wide_alignment;
    let library = Library { file, bias: file.load_bias(start, offset)?, wide_alignment };
    LANGUAGES.iter().find_map(|language| language.frame_chain?(&library))
}

impl LoadedRuntime {
    /// Returns whether its frames can be read.
    pub fn open(&mut self, view: SampleView<'_>) -> bool {
        if let State::Unopened(due) = self.state {
            let open = self.language.open;
            let opened = view.with_process(&self.file, self.bias, |library, process| {
                (due <= process.sample_time).then(|| (open(library, process), process.later_time))
            });
            self.state = match opened {
                None => State::Unopened(due),
                Some((Ok(reader), _)) => State::Open(reader),
                Some((Err(NoReader::NotReady), time)) => State::Unopened(time + 1),
                Some((Err(NoReader::Absent), _)) => State::Absent,
                Some((Err(NoReader::Unsupported(message)), _)) => {
                    view.images.machine.warnings.add(message);
                    State::Absent
                }
            };
        }
        matches!(self.state, State::Open(_))
    }

    /// Calls `read` if it has been opened.
    pub fn with_reader<T>(
        &mut self,
        view: SampleView<'_>,
        read: impl FnOnce(&mut dyn FrameReader, &Process<'_>) -> Option<T>,
    ) -> Option<T> {
        let State::Open(reader) = &mut self.state else { return None };
        view.with_process(&self.file, self.bias, |_, process| read(&mut **reader, process))
    }
}

impl SampleView<'_> {
    fn with_process<T>(
        self,
        file: &ElfFile,
        bias: u64,
        read: impl FnOnce(&Library<'_>, &Process<'_>) -> T,
    ) -> T {
        let Self { abi, stack, memory, time, .. } = self;
        let library = Library { file, bias, wide_alignment: abi.facts.wide_alignment };
        let (big_endian, word_size) = (stack.big_endian, abi.sheet.pointer_size());
        let at_sample = &|address, buffer: &mut [u8]| stack.read(address, buffer);
        let later = &|address, buffer: &mut [u8]| {
            library.read_constants(address, buffer)
                || memory.read_later(ProcessAddress(address), buffer)
        };
        let now = memory.now();
        let process = Process {
            abi,
            at_sample: Reader { read: at_sample, big_endian, word_size },
            later: Reader { read: later, big_endian, word_size },
            sample_time: now.map_or(0, |now| time.unwrap_or(now)),
            later_time: now.unwrap_or(0),
            thread_state: memory.thread_state(),
        };
        read(&library, &process)
    }
}
