//! `xunwind view`.

#[cfg(feature = "recorder")]
mod feed;
#[cfg(feature = "recorder")]
mod live;

use super::annotate::SourceArgs;
use super::diff::check_alike;
use super::input::InputArgs;
use super::reader::{ProfileWithEngines, Reader};
use super::view_args::{IdleArgs, ViewArgs};
use crate::outputs::annotate::Annotator;
use crate::outputs::doctor;
use crate::profile::{Keep, Profile, Query, View};
use crate::viewer::{self, Diagnose, Selection, Session, Subject};
use anyhow::{Context, Result};
use clap::Args;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_engine::engine::THREAD_STACK_SIZE;

const EXAMPLES: &str = "\
Examples:
  xunwind view                                # perf.data
  xunwind view --diff before.data after.data
  xunwind view -- ./app --its-flag            # live
  xunwind view -p 1234 --wall -o perf.data";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ViewerArgs {
    /// Show what changed since this recording
    #[arg(long, value_name = "OLD")]
    diff: Option<PathBuf>,
    /// What --symfs is for the old recording [default: the same]
    #[arg(long, value_name = "DIR", requires = "diff")]
    old_symfs: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    idle: IdleArgs,
    #[cfg(feature = "recorder")]
    #[command(flatten)]
    live: live::LiveArgs,
}

impl ViewerArgs {
    fn selection(&self, profile: &Profile) -> Result<Selection> {
        // A thread may be idle in only one of two recordings, which would look like a change.
        let hides_idle = !self.idle.show_idle && self.diff.is_none();
        Ok(Selection {
            hides_idle,
            ..Selection::new(self.view.query(profile)?, self.view.own_code())
        })
    }
}

pub fn run(args: &ViewerArgs) -> Result<()> {
    viewer::check_terminal()?;
    let mut reader = args.input.reading.reader(Detail::Lines)?;
    reader.settings.filter.needs_wakeups = true;
    let folders = args.sources.folders()?;
    #[cfg_attr(not(feature = "recorder"), allow(clippy::match_single_binding))]
    let signal = match args {
        #[cfg(feature = "recorder")]
        ViewerArgs { live, .. } if live.is_asked_for() => live::view(args, reader, &folders)?,
        _ => view_recordings(args, reader, &folders)?,
    };
    match signal {
        Some(signal) => Ok(viewer::die_of(signal)?),
        None => Ok(()),
    }
}

/// Returns the signal that ended the viewer.
fn view_recordings(
    args: &ViewerArgs,
    mut reader: Reader,
    folders: &[PathBuf],
) -> Result<Option<i32>> {
    let paths = args.input.paths();
    let subject = read(&reader, &paths, folders)?;
    let selection = args.selection(&subject.profile)?;
    let mut baseline = None;
    if let Some(old_path) = &args.diff {
        if let Some(folder) = &args.old_symfs {
            reader.settings.engine.paths =
                args.input.reading.paths_under(folder).context("--old-symfs")?;
        }
        let old = read(&reader, &[old_path], folders)?;
        check_alike(
            [&args.view.of(&old.profile)?, &args.view.of(&subject.profile)?],
            [old_path, paths[0]],
        )?;
        baseline = Some(old);
    }
    run_viewer(Session { subject, baseline, selection, updates: None })
}

fn run_viewer(session: Session) -> Result<Option<i32>> {
    super::verbose::hold_lines_during(|| viewer::run(session))
}

fn read(reader: &Reader, paths: &[&Path], folders: &[PathBuf]) -> Result<Subject> {
    let read = reader.profile_with_engines(paths, Keep::Timeline)?;
    let can_be_read_again =
        |path: &&Path| *path != Path::new("-") && (path.is_file() || path.is_dir());
    let diagnose = paths.iter().all(can_be_read_again).then(|| diagnose_later(reader, paths));
    Ok(Subject { diagnose, ..subject_of(read, folders) })
}

fn subject_of(read: ProfileWithEngines, folders: &[PathBuf]) -> Subject {
    let ProfileWithEngines { profile, engines, mut warnings } = read;
    warnings.extend(View::new(&profile, &Query::default()).unsampled_warning());
    let names: Vec<_> =
        profile.recordings.iter().map(|recording| recording.name.as_str()).collect();
    let annotator = Annotator::new(engines, folders.into());
    Subject { name: names.join(", "), profile, annotator, warnings, diagnose: None }
}

/// A function that runs doctor on the recordings, which the viewer calls when that tab is opened.
fn diagnose_later(reader: &Reader, paths: &[&Path]) -> Diagnose {
    let mut reader = reader.without_progress();
    reader.settings.filter.needs_wakeups = false;
    reader.settings.engine.symbols.inline = false;
    reader.settings.engine.symbols.detail = Detail::Functions;
    let reader = Mutex::new(reader);
    let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
    Arc::new(move || {
        let mut text = Vec::new();
        let inputs = reader.lock().choose(&Vec::from_iter(paths.iter().map(PathBuf::as_path)))?;
        for input in &inputs {
            let (analysis, _) = reader.lock().open(input)?;
            let (diagnosis, _) =
                background_threads().build()?.install(|| doctor::diagnose(&analysis))?;
            doctor::write_text(&diagnosis, &mut text)?;
            text.push(b'\n');
        }
        Ok(String::from_utf8(text)?)
    })
}

/// Threads for reading a whole recording. The queries that answer keys run on the global pool, and
/// must not wait behind that.
fn background_threads() -> rayon::ThreadPoolBuilder {
    let builder = rayon::ThreadPoolBuilder::new().stack_size(THREAD_STACK_SIZE);
    builder.num_threads(rayon::current_num_threads().div_ceil(2))
}
