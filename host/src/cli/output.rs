//! Where a command's result goes.

use crate::mapped;
use crate::text::printable_path;
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const BUFFER_SIZE: usize = 128 << 10;

#[derive(Args, Clone)]
pub struct OutputArgs {
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

/// A file appears whole, when [`Output::finish`] is called, or not at all.
pub struct Output {
    pub writer: BufWriter<File>,
    /// The temporary file, and the path that it will take.
    pending: Option<(TempPath, PathBuf)>,
}

impl OutputArgs {
    /// The format that was given, or else the one that the file's ending names, or else the usual one.
    pub fn format<F: ValueEnum + Default>(&self, given: Option<F>) -> F {
        let by_ending = || F::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        given.or_else(by_ending).unwrap_or_default()
    }

    pub fn open(&self, inputs: &[&Path]) -> Result<Output> {
        match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => open_file(path, inputs)
                .with_context(|| format!("cannot write {}", printable_path(path))),
            None => Ok(Output::new(standard_output()?, None)),
        }
    }
}

impl Output {
    fn new(file: File, pending: Option<(TempPath, PathBuf)>) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_SIZE, file), pending }
    }

    /// Whether nobody reads it while it is written.
    pub fn is_file(&self) -> bool {
        self.writer.get_ref().metadata().is_ok_and(|it| it.is_file())
    }

    /// Whether it is a new file that nobody else writes to, so that it can be written in any order.
    pub fn is_own_file(&self) -> bool {
        self.pending.is_some()
    }

    /// For results that are not meant to be read by people.
    pub fn refuse_terminal(&self) -> Result<()> {
        ensure!(
            !self.writer.get_ref().is_terminal(),
            "the result is not for a terminal; give -o FILE"
        );
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some((temporary, path)) = self.pending else { return Ok(()) };
        let failure = format!("cannot write {}", printable_path(&path));
        ensure!(!mapped::was_opened(&path), "{failure}: it is an input");
        temporary.persist(&path).map_err(|it| it.error).context(failure)
    }
}

/// Without the line buffering of `Stdout`, which searches all that is written.
fn standard_output() -> io::Result<File> {
    Ok(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?.into())
}

fn open_file(path: &Path, inputs: &[&Path]) -> Result<Output> {
    // A link stays, and what it points to is replaced.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|it| !it.is_file()) {
        return Ok(Output::new(File::options().write(true).open(&path)?, None));
    }
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // A recording may be a folder of files.
    let is_replaced = |input: &&Path| {
        identity(input).is_some_and(|it| [&*path, folder].map(identity).contains(&Some(it)))
    };
    if existing.is_some() && inputs.iter().any(is_replaced) {
        bail!("it is an input");
    }
    if !folder.is_dir() {
        bail!("there is no folder {}", printable_path(folder));
    }
    let usual = || fs::Permissions::from_mode(0o666);
    let permissions = existing.map_or_else(usual, |it| it.permissions());
    let temporary =
        tempfile::Builder::new().prefix(".xunwind-").permissions(permissions).tempfile_in(folder);
    let (file, temporary) = temporary.map_err(|error| io::Error::from(error.kind()))?.into_parts();
    Ok(Output::new(file, Some((temporary, path))))
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    path.metadata().ok().as_ref().map(mapped::identity)
}
