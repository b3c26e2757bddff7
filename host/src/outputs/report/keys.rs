//! What a report's rows stand for.

use crate::profile::{IndexSet, Keys, Profile, Thread, View};
use clap::ValueEnum;
use serde::Serialize;

/// perf's names are aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SortKey {
    #[value(aliases = ["symbol", "sym"])]
    Function,
    #[value(alias = "dso")]
    Module,
    #[value(alias = "srcline")]
    Line,
    #[value(alias = "srcfile")]
    File,
    #[value(aliases = ["tid", "pid"])]
    Thread,
    Comm,
    #[value(alias = "tgid")]
    Process,
}

/// The parts of a frame that a report tells apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// A [`Place`] with numbers in place of names, which is quicker to look up.
#[derive(PartialEq, Eq, Hash)]
struct PlaceKey<'a> {
    function: Option<u32>,
    module_label: Option<usize>,
    file: Option<&'a str>,
    line: Option<u32>,
}

/// The parts of a thread that a report tells apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Owner<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<&'a str>,
}

pub struct Grouping {
    pub keys: Vec<SortKey>,
}

impl Grouping {
    pub fn has(&self, key: SortKey) -> bool {
        self.keys.contains(&key)
    }

    pub fn needs_lines(&self) -> bool {
        self.has(SortKey::Line) || self.has(SortKey::File)
    }

    /// A line's function is shown too: it is all that names code without line numbers.
    pub fn shows_functions(&self) -> bool {
        self.has(SortKey::Function) || self.has(SortKey::Line)
    }

    pub fn shows_modules(&self) -> bool {
        self.has(SortKey::Function) || self.has(SortKey::Module)
    }

    /// The distinct owners, and the index among them of each thread's.
    pub fn owners<'a>(&self, profile: &'a Profile) -> (IndexSet<Owner<'a>>, Vec<u32>) {
        let [by_thread, by_comm, by_process] =
            [SortKey::Thread, SortKey::Comm, SortKey::Process].map(|key| self.has(key));
        let (mut owners, mut of_threads) = (IndexSet::default(), Vec::new());
        for threads in profile.threads.chunk_by(Thread::is_same_process) {
            let command = by_process.then(|| {
                let Thread { recording, pid, comm, .. } = &threads[0];
                profile.recordings[*recording as usize].commands.get(pid).unwrap_or(comm)
            });
            of_threads.extend(threads.iter().map(|thread| {
                let owner = Owner {
                    comm: (by_thread || by_comm).then_some(&thread.comm),
                    pid: (by_thread || by_process).then_some(thread.pid as i32),
                    tid: by_thread.then_some(thread.tid as i32),
                    command: command.map(|command| &**command),
                };
                owners.insert_full(owner).0 as u32
            }));
        }
        (owners, of_threads)
    }

    /// The distinct places, and the index among them of each frame's.
    pub fn places<'a>(&self, view: &'a View) -> (Vec<Place<'a>>, Keys) {
        let profile = &*view.profile;
        let mut labels = IndexSet::default();
        let label_of_module: Vec<_> =
            profile.modules.iter().map(|module| labels.insert_full(&*module.label).0).collect();
        let mut distinct = IndexSet::default();
        let mut key_of_function = vec![None; profile.functions.len()];
        let of_runs = view.map_frames(|frame| {
            let source = frame.line.as_ref().filter(|_| self.needs_lines());
            let mut key = || {
                let module = profile.functions[frame.function as usize].module;
                let line = source.map(|source| source.line);
                let key = PlaceKey {
                    function: self.shows_functions().then_some(frame.function),
                    module_label: self.shows_modules().then_some(label_of_module[module as usize]),
                    file: source.map(|source| &*source.file),
                    line: line.filter(|&line| line > 0 && self.has(SortKey::Line)),
                };
                distinct.insert_full(key).0 as u32
            };
            match source {
                Some(_) => key(),
                None => *key_of_function[frame.function as usize].get_or_insert_with(key),
            }
        });
        let places = distinct.into_iter().map(|PlaceKey { function, module_label, file, line }| {
            let function = function.map(|function| &profile.functions[function as usize]);
            Place {
                function: function.map(|function| &*function.name),
                module: module_label.map(|label| labels[label]),
                file: file.or_else(|| function?.file.as_deref()),
                line,
            }
        });
        let no_frame = Place {
            function: self.shows_functions().then_some(view.no_frame_name()),
            module: self.shows_modules().then_some(view.no_frame_name()),
            ..Place::default()
        };
        let mut places: Vec<_> = places.collect();
        // Without a line table, a frame in a view of files is no different from no frame.
        let no_frame_key =
            places.iter().position(|place| *place == no_frame).unwrap_or(places.len());
        places.push(no_frame);
        let keys = Keys { of_runs, count: places.len() as u32, no_frame: no_frame_key as u32 };
        (places, keys)
    }
}
