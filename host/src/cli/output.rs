//! Where a command's result goes.

use super::opened_files;
use anyhow::{Context, Result, bail, ensure};
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use xunwind_debuginfo::mapped;
use xunwind_formats::output_file::place::Place;
use xunwind_formats::output_file::replace;
use xunwind_model::text::printable_path;

const BUFFER_SIZE: usize = 128 << 10;

/// The endings that promise a format, and how to get that.
const ENDINGS: [(&[&str], &str); 7] = [
    (&["svg"], "`flamegraph` and `diff` draw SVG"),
    (&["html", "htm"], "`report` and `diff` write HTML"),
    (&["json"], "`report`, `script` and `export` write JSON"),
    (&["pb", "pprof"], "`export` writes pprof's format"),
    (&["gz", "xz", "zst"], "pipe its output through a compressor; `export` writes .pb.gz"),
    (&["png", "pdf"], "convert the SVG that `flamegraph` draws"),
    (&["csv", "tsv"], "convert the JSON that `report` writes"),
];

#[derive(Args, Clone)]
pub struct OutputArgs {
    /// Write to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

/// A file appears whole, when [`Output::finish`] is called, or not at all.
pub struct Output {
    pub writer: BufWriter<Destination>,
    /// Where the file is put when it is finished. `None` if we write to something that exists already.
    pending: Option<Place>,
}

/// A file whose errors name it.
pub struct Destination {
    pub file: File,
    name: String,
}

impl OutputArgs {
    /// The format that was given, or else the one that the file's ending names, or else the usual one.
    pub fn format<F: ValueEnum + Default>(&self, given: Option<F>) -> F {
        given.or_else(|| F::from_str(&self.ending()?, true).ok()).unwrap_or_else(|| {
            self.refuse_endings_but(None);
            F::default()
        })
    }

    /// Ends the program as for a wrong call, if the file's ending promises another format than `own`.
    pub fn refuse_endings_but(&self, own: Option<&str>) {
        let Some(ending) = self.ending().filter(|ending| Some(ending.as_str()) != own) else {
            return;
        };
        let Some((_, advice)) = ENDINGS.iter().find(|(endings, _)| endings.contains(&&*ending))
        else {
            return;
        };
        let message = format!("this command cannot write .{ending}: {advice}\n");
        clap::Error::raw(ErrorKind::InvalidValue, message).exit()
    }

    fn ending(&self) -> Option<String> {
        Some(self.output.as_ref()?.extension()?.to_str()?.to_ascii_lowercase())
    }

    pub fn open(&self, inputs: &[&Path]) -> Result<Output> {
        self.open_with_mode(inputs, replace::USUAL_MODE)
    }

    /// For a recording, which has command lines and the kernel's addresses. perf's are private too.
    pub fn open_private(&self, inputs: &[&Path]) -> Result<Output> {
        self.open_with_mode(inputs, replace::PRIVATE_MODE)
    }

    fn open_with_mode(&self, inputs: &[&Path], mode: u32) -> Result<Output> {
        match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => open_file(path, inputs, mode)
                .with_context(|| format!("cannot write {}", printable_path(path))),
            None => Ok(Output::new(standard_output()?, "standard output", None)),
        }
    }
}

impl Output {
    fn new(file: File, name: &str, pending: Option<Place>) -> Self {
        let destination = Destination { file, name: name.into() };
        Self { writer: BufWriter::with_capacity(BUFFER_SIZE, destination), pending }
    }

    /// Whether nobody reads it while it is written.
    pub fn is_file(&self) -> bool {
        self.writer.get_ref().file.metadata().is_ok_and(|status| status.is_file())
    }

    /// Whether it is a new file that nobody else writes to, so that it can be written in any order.
    pub fn is_own_file(&self) -> bool {
        self.pending.is_some()
    }

    /// For results that are not meant to be read by people.
    pub fn refuse_terminal(&self) -> Result<()> {
        ensure!(
            !self.writer.get_ref().file.is_terminal(),
            "the result is not for a terminal; give -o FILE"
        );
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some(place) = self.pending else { return Ok(()) };
        let (Destination { file, name }, _) = self.writer.into_parts();
        ensure!(!opened_files::contains(&place.path()), "cannot write {name}: it is an input");
        replace::take_over_permissions(&file, &place)
            .and_then(|()| replace::commit(file, &place))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(())
    }
}

impl Destination {
    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.name))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Destination {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position).map_err(|error| self.named(error))
    }
}

/// Standard output as a plain file. `Stdout` would search all that is written for the ends of lines.
fn standard_output() -> io::Result<File> {
    Ok(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?.into())
}

fn open_file(given: &Path, inputs: &[&Path], mode: u32) -> Result<Output> {
    let name = &printable_path(given);
    let place = Place::of(given)?;
    let path = place.path();
    let existing = place.existing();
    let is_special_file =
        existing.as_ref().is_some_and(|status| !status.is_file() && !status.is_symlink());
    if is_special_file {
        return Ok(Output::new(place.open_existing()?, name, None));
    }
    // A recording may be a folder of files, so the output's folder must not be an input either.
    let replaced = [&*path, &place.folder.path].map(identity);
    let is_replaced =
        |input: &&Path| identity(input).is_some_and(|id| replaced.contains(&Some(id)));
    if existing.is_some() && inputs.iter().any(is_replaced) {
        bail!("it is an input");
    }
    // The shell has opened this file for us, and may have written to it or mean to write more.
    if place.is_descriptor {
        let is_stdout = identity(&path) == identity(Path::new("/dev/stdout"));
        let file = if is_stdout { standard_output() } else { place.open_existing() };
        return Ok(Output::new(file?, name, None));
    }
    Ok(Output::new(replace::begin(&place.folder, mode)?, name, Some(place)))
}

/// The device and inode of a file, where `-` is standard input.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    path.metadata().ok().as_ref().map(mapped::identity)
}
