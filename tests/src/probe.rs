//! Programs that are built afresh by `cc` and sample themselves: see `programs/probe.c`.

use crate::product::workspace;
use crate::trace::hex_bytes;
use crate::{Event, Machine, Mapping, Outcome, PerfData, Run, Sample, xunwind};
use lzma_rust2::{XzOptions, XzWriter};
use object::Object;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const PID: u32 = 100;
/// The probe's own functions, innermost first.
pub const WHOLE: [&str; 4] = ["probe_leaf", "probe_inlined", "probe_outer", "main"];

/// A folder in which programs are built and recorded.
pub struct Workshop {
    pub root: PathBuf,
    _folder: TempDir,
}

impl Default for Workshop {
    fn default() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        Self { root: folder.path().canonicalize().expect("it exists"), _folder: folder }
    }
}

/// What a recording has of each file.
#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    BuildId,
    Inode,
}

impl Workshop {
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Runs a command, whose words are separated by spaces. `None` if it fails.
    pub fn try_run(&self, line: &str) -> Option<String> {
        let mut words = line.split_whitespace();
        let output =
            Command::new(words.next()?).args(words).current_dir(&self.root).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap_or_else(|| panic!("this failed: {line}"))
    }

    /// Builds a file of `tests/programs`. It fails if the toolchain lacks what `flags` ask for.
    pub fn try_build(&self, source: &str, output: &str, flags: &str) -> anyhow::Result<()> {
        fs::copy(workspace().join("tests/programs").join(source), self.path(source))?;
        let line = format!("cc -O2 -g -Wl,--build-id -w {flags} {source} -o {output} -ldl");
        anyhow::ensure!(self.try_run(&line).is_some(), "this failed: {line}");
        Ok(())
    }

    /// Builds `probe`.
    #[track_caller]
    pub fn build(&self, flags: &str) {
        self.try_build("probe.c", "probe", flags).expect("cc builds the probe");
    }

    /// Runs `probe`, and saves its samples as `perf.data`. Returns the files that it mapped.
    pub fn record(&self, arguments: &str, identity: Identity, dump_size: u32) -> Vec<Mapping> {
        let machine = Machine::named(std::env::consts::ARCH);
        let mut recording = PerfData::new(false, Event::dwarf(machine.full_mask, dump_size));
        recording.arch(machine.uname).exec(PID, "probe");
        let (mut mappings, mut registers) = (Vec::new(), Vec::new());
        for (line, time) in self.run(&format!("./probe {arguments}")).lines().zip(1..) {
            match line.split_once(' ').expect("a line of the probe's") {
                ("map", text) => {
                    let mapping = parse_mapping(text, identity);
                    recording.at(time).mmap2(&mapping);
                    mappings.push(mapping);
                }
                ("registers", text) => registers = text.split(' ').map(hex).collect(),
                (_, bytes) => {
                    let sample = Sample::new(PID, time, registers[machine.pc_slot]);
                    let (registers, stack) = (registers.clone(), hex_bytes(bytes));
                    recording.sample(&Sample { abi: machine.abi, registers, stack, ..sample });
                }
            }
        }
        self.write("perf.data", recording.to_file());
        mappings.retain(|mapping| mapping.executable && mapping.path.starts_with(b"/"));
        mappings
    }

    /// Makes the folders on the way too.
    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().expect("a folder")).expect("room for a folder");
        fs::write(path, bytes).expect("room for a file");
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect("the file exists")
    }

    /// A call of `xunwind` in this folder, whose words are separated by spaces.
    pub fn xunwind(&self, line: &str) -> Run {
        xunwind(line.split_whitespace()).in_folder(&self.root)
    }

    /// Asserts that `script` finds all the probe's functions, reaches the root and has no complaint.
    #[track_caller]
    pub fn assert_whole(&self, flags: &str) {
        let outcome = self.xunwind(&format!("script {flags}")).succeeds();
        assert_eq!(outcome.stderr, "");
        assert_eq!(own_functions(&outcome), [WHOLE]);
    }
}

/// For each sample, the functions that the test's own programs define.
pub fn own_functions(outcome: &Outcome) -> Vec<Vec<String>> {
    let is_own = |name: &String| name == "main" || name.starts_with("probe_");
    let samples = outcome.samples().into_iter();
    samples
        .map(|sample| {
            sample.frames.into_iter().map(|frame| frame.function).filter(is_own).collect()
        })
        .collect()
}

pub fn build_id(file: &[u8]) -> Vec<u8> {
    let id = object::File::parse(file).ok().and_then(|file| file.build_id().ok()?);
    id.unwrap_or_default().to_vec()
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut packer = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).expect("valid options");
    packer.write_all(bytes).and_then(|()| packer.finish()).expect("room in memory")
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).expect("a number")
}

/// A line of `/proc/PID/maps`.
fn parse_mapping(line: &str, identity: Identity) -> Mapping {
    let words: Vec<_> = line.split_whitespace().collect();
    let (start, end) = words[0].split_once('-').expect("a range");
    let path = words.get(5).copied().unwrap_or("//anon");
    let mut mapping = Mapping::code(PID, hex(start), hex(end) - hex(start), path);
    (mapping.file_offset, mapping.executable) = (hex(words[2]), words[1].contains('x'));
    if mapping.executable && identity == Identity::BuildId {
        mapping.build_id = build_id(&fs::read(path).unwrap_or_default());
    }
    mapping.inode = fs::metadata(path).map_or(0, |file| file.ino());
    mapping
}
