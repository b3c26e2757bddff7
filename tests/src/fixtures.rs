//! The archives in `tests/fixtures`: for each target, several builds of one program with a trace
//! of each. `tests/recipe` makes them.

use crate::product::workspace;
use crate::{PerfData, Run, Score, Trace, xunwind};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Where a target's archive lies.
pub fn archive(target: &str) -> PathBuf {
    workspace().join(format!("tests/fixtures/{target}.tar.zst"))
}

/// Unpacked archives. A build's folder, such as `s390x/O2`, holds `walk`, `trace` and, if it is
/// linked dynamically, `libwalk.so`. The builds named `O2` have full debug information.
pub struct Fixtures(TempDir);

impl Fixtures {
    pub fn unpack(targets: &[&str]) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        for target in targets {
            let file = File::open(archive(target)).expect("the target has an archive");
            let unpacked = zstd::Decoder::new(file).expect("a zstd decoder");
            tar::Archive::new(unpacked).unpack(&folder).expect("a whole archive");
        }
        Self(folder)
    }

    /// The folder to give to `--symfs`.
    pub fn sysroot(&self) -> &Path {
        self.0.path()
    }

    /// The builds of a target, such as `s390x/O2`, in order.
    pub fn builds(&self, target: &str) -> Vec<String> {
        let folders = fs::read_dir(self.sysroot().join(target)).expect("an unpacked target");
        let names = folders.map(|folder| folder.expect("a folder").file_name());
        let mut builds: Vec<_> = names.map(|name| format!("{target}/{}", name.display())).collect();
        builds.sort();
        builds
    }

    pub fn trace(&self, build: &str) -> Trace {
        let path = self.sysroot().join(build).join("trace");
        Trace::parse(&fs::read_to_string(path).expect("the build has a trace"))
    }

    /// How well `script` unwinds a recording.
    pub fn score(&self, recording: &PerfData, truths: &[Vec<u64>]) -> Score {
        Score::new(&self.xunwind("script", recording).arg("--no-inline").succeeds(), truths)
    }

    /// Saves a recording in place of the last, and prepares `xunwind COMMAND` on it.
    pub fn xunwind(&self, command: &str, recording: &PerfData) -> Run {
        let path = self.sysroot().join("perf.data");
        fs::write(&path, recording.to_file()).expect("room for the recording");
        xunwind([command]).option("-i", path).option("--symfs", self.sysroot())
    }
}
