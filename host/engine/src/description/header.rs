//! What an input says about how it was made, in terms that belong to no file format.

use std::ops::RangeInclusive;
use std::time::SystemTime;
use xunwind_model::text::base_name;

/// The kernel cuts the name of a program to this many bytes.
const COMM_SIZE: usize = 15;

/// It is empty for a core file or a live process.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The lines that `--header` prints.
    pub lines: Vec<String>,
    /// The recorder's arguments, from its own name on.
    pub arguments: Vec<String>,
    /// Whether `xunwind record` made the input, whose flags are not all perf's.
    pub is_own_recording: bool,
    /// One moment, on the wall clock and on the recording's.
    pub reference_time: Option<(SystemTime, u64)>,
    /// The times that it covers, on its own clock, if it states them.
    pub times: Option<RangeInclusive<u64>>,
}

impl Header {
    /// Equal for the files that one run of a recorder has written, one after another.
    pub fn run_id(&self) -> Option<u64> {
        self.reference_time.map(|(_, nanoseconds)| nanoseconds)
    }

    /// The command line of the program called `comm`, if the recorder was given that to run.
    pub fn command_line_of(&self, comm: &str) -> Option<String> {
        let is_program = |[previous, word]: &[String; 2]| {
            let name = base_name(word).as_bytes();
            let cut_name = &name[..name.len().min(COMM_SIZE)];
            let is_output_file = previous == "-o" || previous == "--output";
            cut_name == comm.as_bytes() && !is_output_file
        };
        let start = 1 + self.arguments.array_windows().position(is_program)?;
        Some(self.arguments[start..].join(" "))
    }
}
