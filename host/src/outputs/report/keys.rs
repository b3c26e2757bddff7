//! What a report's rows stand for.

use crate::profile::{Location, PerLocation, Profile, Scope, Thread};

use clap::ValueEnum;
use serde::Serialize;

type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// Where toolchains and package managers keep the sources that get inlined into programs.
const LIBRARY_PREFIXES: [&str; 5] =
    ["/usr/include/", "/usr/lib/", "/usr/local/include/", "/usr/local/lib/", "/rust/deps/"];
const LIBRARY_FOLDERS: [&str; 9] = [
    "/include/c++/",
    "/usr/include/",
    "-linux-gnu/include/",
    "/lib/gcc",
    "/lib/clang/",
    "/rustc/",
    "/rustlib/src/",
    "/.cargo/registry/",
    "/.cargo/git/",
];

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
}

/// Which source files a line view charges inlined code to.
#[derive(Clone, Debug)]
pub enum OwnCode {
    All,
    AllButLibraries,
    /// Those whose paths contain one of these.
    Matching(Vec<String>),
}

impl OwnCode {
    fn has(&self, file: &str) -> bool {
        match self {
            Self::All => true,
            Self::AllButLibraries => {
                !LIBRARY_PREFIXES.iter().any(|prefix| file.starts_with(prefix))
                    && !LIBRARY_FOLDERS.iter().any(|folder| file.contains(folder))
            }
            Self::Matching(parts) => parts.iter().any(|part| file.contains(part)),
        }
    }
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

/// The parts of a thread that a report tells apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Owner<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<i32>,
}

pub struct Grouping {
    pub keys: Vec<SortKey>,
    pub own_code: OwnCode,
}

/// Every frame's place, as an index into `places`.
pub struct Places<'a> {
    pub places: IndexSet<Place<'a>>,
    /// One for each of the scopes that [`Grouping::charged`] gives.
    pub by_location: PerLocation<u32>,
    /// Stands for the samples that have no frame.
    pub unknown: u32,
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

    pub fn owner<'a>(&self, thread: &'a Thread) -> Owner<'a> {
        let by_thread = self.has(SortKey::Thread);
        Owner {
            comm: (by_thread || self.has(SortKey::Comm)).then_some(&thread.comm),
            pid: by_thread.then_some(thread.pid as i32),
            tid: by_thread.then_some(thread.tid as i32),
        }
    }

    pub fn places<'a>(&self, profile: &'a Profile) -> Places<'a> {
        let place = |function, module| Place {
            function: self.shows_functions().then_some(function),
            module: self.shows_modules().then_some(module),
            ..Place::default()
        };
        // Long names are hashed once for each function, not for each of its addresses.
        let mut of_functions = IndexSet::default();
        let by_function: Vec<_> = (profile.functions.iter())
            .map(|it| place(&*it.name, &*profile.modules[it.module as usize].label))
            .map(|place| of_functions.insert_full(place).0)
            .collect();
        let mut distinct = IndexSet::default();
        let by_location = profile.per_location(|location, keys| {
            keys.extend(self.charged(location).iter().map(|scope| {
                let source = scope.line.as_ref().filter(|_| self.needs_lines());
                let line = source.filter(|_| self.has(SortKey::Line)).map(|it| it.line);
                let key = (by_function[scope.function as usize], source.map(|it| &*it.file), line);
                distinct.insert_full(key).0 as u32
            }));
        });
        let mut places: IndexSet<_> = (distinct.into_iter())
            .map(|(function, file, line)| Place { file, line, ..of_functions[function] })
            .collect();
        let unknown = places.insert_full(place("[unknown]", "[unknown]")).0 as u32;
        Places { places, by_location, unknown }
    }

    /// The scopes from the innermost that is in the user's own code; all, if none is.
    pub fn charged<'a>(&self, location: &'a Location) -> &'a [Scope] {
        let is_own =
            |scope: &Scope| scope.line.as_ref().is_some_and(|it| self.own_code.has(&it.file));
        let is_charged = self.needs_lines() && !matches!(self.own_code, OwnCode::All);
        let first = is_charged.then(|| location.scopes.iter().position(is_own)).flatten();
        &location.scopes[first.unwrap_or(0)..]
    }
}
