//! A program's run, instruction by instruction, with the true call stack at each.
//!
//! As text, a trace has a `machine` line, a `map` line for each mapping, and then one line for each
//! instruction, which says what has changed since the last. Numbers are hexadecimal.
//!
//! | Word | Meaning |
//! |---|---|
//! | `rSLOT=VALUE` | a register's new value |
//! | `mDEPTH=BYTES` | new bytes on the stack, `DEPTH` below its end |
//! | `dDEPTH` | the stack's new depth |
//! | `+ADDRESS`, `-` | a caller, as `script` prints it, joins or leaves the call stack |

use crate::{Event, Machine, Mapping, PerfData, Sample};
use std::fmt::{self, Write};

/// The deepest stack that a trace may have: about the most that a sample can hold.
pub const MAX_DEPTH: usize = 60_000;

#[derive(Clone, Debug)]
pub struct Trace {
    pub machine: Machine,
    pub big_endian: bool,
    pub maps: Vec<Mapping>,
    pub steps: Vec<Step>,
}

/// The state before one instruction.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Indexed by slot.
    pub registers: Vec<u64>,
    /// From the stack's top, after any bias, to its end: backwards, if the stack grows up.
    pub stack: Vec<u8>,
    /// Outermost first: return addresses minus 1, but the very addresses around a signal frame.
    pub callers: Vec<u64>,
}

impl Trace {
    /// For each step, the addresses that `script --no-inline` should print.
    pub fn truths(&self) -> Vec<Vec<u64>> {
        let truth = |step: &Step| {
            let pc = step.registers[self.machine.pc_slot];
            std::iter::once(pc).chain(step.callers.iter().rev().copied()).collect()
        };
        self.steps.iter().map(truth).collect()
    }

    /// The address of the lowest byte of a step's stack, and the bytes in the order of memory.
    pub fn stack_in_memory(&self, step: &Step) -> (u64, Vec<u8>) {
        let sp = step.registers[self.machine.sp_slot];
        if self.machine.stack_grows_up() {
            return (sp - step.stack.len() as u64, step.stack.iter().rev().copied().collect());
        }
        (sp + self.stack_bias(sp), step.stack.clone())
    }

    /// A 64-bit sparc stack pointer is odd, and lies 2047 bytes below the stack's top.
    fn stack_bias(&self, sp: u64) -> u64 {
        if sp & 1 == 1 && self.machine.uname == "sparc64" { 2047 } else { 0 }
    }

    /// A recording with a sample at every step, of a process with pid 100.
    pub fn recording(&self) -> PerfData {
        self.recording_of(self.machine.full_mask, self.samples(100))
    }

    /// The same, with another register mask and other samples.
    pub fn recording_of(&self, mask: u64, samples: impl IntoIterator<Item = Sample>) -> PerfData {
        let mut recording = self.empty_recording(mask);
        self.start_process(&mut recording, 100);
        for sample in samples {
            recording.sample(&sample);
        }
        recording
    }

    /// A recording of this trace's machine, without processes or samples.
    pub fn empty_recording(&self, mask: u64) -> PerfData {
        let event = Event { pads_dumps: false, ..Event::dwarf(mask, MAX_DEPTH as u32 + 2048) };
        let mut recording = PerfData::new(self.big_endian, event);
        recording.arch(self.machine.uname);
        recording
    }

    /// Adds the records of the program's start.
    pub fn start_process(&self, recording: &mut PerfData, pid: u32) {
        let name = self.maps[0].path.rsplit(|&byte| byte == b'/').next();
        recording.exec(pid, name.unwrap_or_default());
        for map in &self.maps {
            recording.mmap2(&Mapping { pid, ..map.clone() });
        }
    }

    /// A sample for each step, a microsecond apart.
    pub fn samples(&self, pid: u32) -> impl Iterator<Item = Sample> {
        // A dump starts at the stack pointer itself.
        let bias = |sp: u64| self.stack_bias(sp) as usize;
        self.steps.iter().zip(1_000_000..).map(move |(step, microseconds)| Sample {
            abi: self.machine.abi,
            registers: step.registers.clone(),
            stack: [&vec![0; bias(step.registers[self.machine.sp_slot])], &step.stack[..]].concat(),
            ..Sample::new(pid, microseconds * 1000, step.registers[self.machine.pc_slot])
        })
    }

    /// Reads the text that `Display` writes.
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let ["machine", uname, abi, order] = lines.next().unwrap_or_default()[..] else {
            panic!("a trace starts with its machine");
        };
        let machine = Machine { abi: number(abi), ..Machine::named(uname) };
        let mut trace = Self { machine, big_endian: order == "big", maps: vec![], steps: vec![] };
        let mut state = State::default();
        for words in lines {
            if let ["map", start, size, offset, path] = words[..] {
                let map = Mapping::code(0, number(start), number(size), path);
                trace.maps.push(Mapping { file_offset: number(offset), ..map });
            } else {
                for word in words.iter() {
                    state.apply(word);
                }
                trace.steps.push(state.step());
            }
        }
        trace
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.big_endian { "big" } else { "little" };
        writeln!(out, "machine {} {} {order}", self.machine.uname, self.machine.abi)?;
        for Mapping { start, size, file_offset, path, .. } in &self.maps {
            writeln!(out, "map {start:x} {size:x} {file_offset:x} {}", path.escape_ascii())?;
        }
        let mut state = State::default();
        for step in &self.steps {
            let line = state.changes_to(step)?;
            for word in line.split_whitespace() {
                state.apply(word);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn number(hexadecimal: &str) -> u64 {
    u64::from_str_radix(hexadecimal, 16).expect("a hexadecimal number")
}

/// The bytes that pairs of hexadecimal digits spell.
pub fn hex_bytes(digits: &str) -> Vec<u8> {
    (0..digits.len() / 2).map(|n| number(&digits[2 * n..][..2]) as u8).collect()
}

/// What the lines so far have said.
struct State {
    registers: Vec<u64>,
    memory: Vec<u8>,
    depth: usize,
    callers: Vec<u64>,
}

impl Default for State {
    fn default() -> Self {
        Self { registers: vec![0; 64], memory: vec![0; MAX_DEPTH], depth: 0, callers: Vec::new() }
    }
}

impl State {
    fn step(&self) -> Step {
        Step {
            registers: self.registers.clone(),
            stack: self.memory[MAX_DEPTH - self.depth..].to_vec(),
            callers: self.callers.clone(),
        }
    }

    fn apply(&mut self, word: &str) {
        let (letter, rest) = word.split_at(1);
        match (letter, rest.split_once('=')) {
            ("r", Some((slot, value))) => self.registers[number(slot) as usize] = number(value),
            ("m", Some((depth, digits))) => {
                let bytes = hex_bytes(digits);
                self.memory[MAX_DEPTH - number(depth) as usize..][..bytes.len()]
                    .copy_from_slice(&bytes);
            }
            ("d", None) => self.depth = number(rest) as usize,
            ("+", None) => self.callers.push(number(rest)),
            ("-", None) => drop(self.callers.pop()),
            _ => panic!("not a word of a trace: {word}"),
        }
    }

    fn changes_to(&self, step: &Step) -> Result<String, fmt::Error> {
        let mut line = String::new();
        for (slot, (old, new)) in self.registers.iter().zip(&step.registers).enumerate() {
            if old != new {
                write!(line, "r{slot:x}={new:x} ")?;
            }
        }
        let depth = step.stack.len();
        if depth != self.depth {
            write!(line, "d{depth:x} ")?;
        }
        let old_words = self.memory[MAX_DEPTH - depth..].rchunks(8);
        for (n, (old, new)) in old_words.zip(step.stack.rchunks(8)).enumerate() {
            if old != new {
                write!(line, "m{:x}=", 8 * n + new.len())?;
                new.iter().try_for_each(|byte| write!(line, "{byte:02x}"))?;
                line.push(' ');
            }
        }
        let kept = self.callers.iter().zip(&step.callers).take_while(|(a, b)| a == b).count();
        line.push_str(&"- ".repeat(self.callers.len() - kept));
        step.callers[kept..].iter().try_for_each(|caller| write!(line, "+{caller:x} "))?;
        Ok(line)
    }
}
