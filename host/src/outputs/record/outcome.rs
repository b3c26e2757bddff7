//! How a recording went, and what the user is told about that.

use crate::sources::recorder::{MAX_DEPTH, Session, paranoid_cure};
use crate::stop::Stop;
use std::io::ErrorKind;

pub struct Outcome {
    pub samples: u64,
    whole: u64,
    /// The stacks that were deeper than what was copied of them.
    cut: u64,
    pub(super) lost_samples: u64,
    pub(super) lost_changes: u64,
    /// Of the file, in bytes.
    pub(super) size: u64,
    pub(super) warnings: Vec<String>,
    /// The runtimes that had frames, if none of them described its JIT code.
    pub silent_runtimes: Vec<&'static str>,
    /// Why BPF could not be used.
    bpf_failure: Option<(ErrorKind, String)>,
    lacks_switch_samples: bool,
}

impl Outcome {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            samples: 0,
            whole: 0,
            cut: 0,
            lost_samples: 0,
            lost_changes: 0,
            size: 0,
            warnings: Vec::new(),
            silent_runtimes: Vec::new(),
            bpf_failure: session
                .copier
                .as_ref()
                .err()
                .map(|error| (error.kind(), error.to_string())),
            lacks_switch_samples: session.has_wall_time() && !session.kernel.can_be_sampled,
        }
    }

    #[inline]
    pub(super) fn count(&mut self, stop: Stop) {
        self.samples += 1;
        self.whole += u64::from(stop == Stop::Root);
        self.cut += u64::from(stop == Stop::DumpExhausted);
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.warnings.clone();
        if self.lost_samples > 0 {
            lines.push(format!(
                "{} samples were lost, because they came too fast: lower -F, or raise -m",
                self.lost_samples
            ));
        }
        if self.lost_changes > 0 {
            lines.push(format!(
                "{} records of mappings and threads were lost, and made up for from /proc as far as \
                 their processes still ran: raise -m",
                self.lost_changes
            ));
        }
        if self.lacks_switch_samples {
            lines.push(format!("short waits and preemptions have no stacks: {}", paranoid_cure(1)));
        }
        lines
    }

    /// The closing line. `name` is the file's, and `input_flag` what names it to another command.
    pub fn line(&self, name: &str, input_flag: &str) -> String {
        let size = match self.size as f64 / 1024.0 {
            kibibytes @ ..1000.0 => format!("{kibibytes:.0} KiB"),
            kibibytes => format!("{:.1} MiB", kibibytes / 1024.0),
        };
        if self.samples == 0 {
            return format!(
                "no samples, {size} in {name}; record for longer, or with --wall for a program that waits"
            );
        }
        // Rounding up would claim more than there is.
        let per_mille = |count: u64| count * 1000 / self.samples;
        let percent = |count| format!("{}.{}%", per_mille(count) / 10, per_mille(count) % 10);
        let cut = match per_mille(self.cut) {
            0 => String::new(),
            _ => format!(" ({} were cut: {})", percent(self.cut), self.cure_for_cuts()),
        };
        let other = per_mille(self.samples - self.whole - self.cut) >= 10;
        let doctor =
            if other { format!(" or `xunwind doctor{input_flag}`") } else { String::new() };
        let (samples, whole) = (self.samples, percent(self.whole));
        format!(
            "{samples} samples, {whole} with whole stacks{cut}, {size} in {name}; next: `xunwind report{input_flag}`{doctor}"
        )
    }

    fn cure_for_cuts(&self) -> String {
        let limit = MAX_DEPTH >> 20;
        match &self.bpf_failure {
            Some((ErrorKind::PermissionDenied, _)) => format!(
                "as root, or with CAP_BPF and CAP_PERFMON, we follow {limit} MiB of stack, not 64 KiB"
            ),
            Some((_, cause)) => format!("past 64 KiB takes BPF, in Linux 5.8 or later: {cause}"),
            None => format!(
                "at a page that was not in memory, at {limit} MiB, or at the size that -m sets"
            ),
        }
    }
}
