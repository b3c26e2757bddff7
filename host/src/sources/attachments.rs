//! What comes with a recording and helps to find its binaries and symbols.

use super::KeptFiles;
use super::archive::Archive;
use super::perf::simpleperf::Embedded;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

#[derive(Clone, Default)]
pub struct Attachments {
    /// The folder that the recording lies in.
    pub folder: Option<PathBuf>,
    /// The list that `perf record --kcore` kept.
    pub kallsyms: Option<PathBuf>,
    /// When the recording was last written: not before it ended.
    pub written: Option<SystemTime>,
    /// The recorded kernel's `uname -r`.
    pub kernel_release: Option<String>,
    /// The tarball that the recording came out of.
    pub archive: Option<Arc<Archive>>,
    pub embedded: Arc<Embedded>,
    pub kept: Arc<KeptFiles>,
}

impl Attachments {
    /// What the recording's place among files tells.
    pub fn look_around(&mut self, path: &Path) {
        let is_stdin = path == Path::new("-");
        let file = match path.is_dir() {
            _ if is_stdin => "/dev/stdin".into(),
            true => path.join("data"),
            false => path.into(),
        };
        self.written = file
            .metadata()
            .ok()
            .filter(|status| status.is_file())
            .and_then(|status| status.modified().ok());
        self.folder = path.parent().filter(|_| !is_stdin).map(Path::to_owned);
        self.kallsyms =
            Some(file.with_file_name("kcore_dir/kallsyms")).filter(|path| path.is_file());
    }
}
