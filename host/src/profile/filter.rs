//! Choosing stacks by the frames that they have, and the frames that are shown.

use super::names::{bare, unqualified};
use super::{Frame, FrameKind, Function, Module, OwnCode, Profile};
use rayon::prelude::*;
use xunwind_model::text::base_name;

/// A regular expression, which is tried on a frame's function and the name of its module.
#[derive(Clone, Debug)]
pub struct Pattern(regex::Regex);

impl std::fmt::Display for Pattern {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        regex::Regex::new(text).map(Self)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it is also tried on the paths of source files and modules. Any other pattern would
    /// match folders by accident, and make every run read the line tables.
    pub fn is_for_paths(&self) -> bool {
        self.0.as_str().contains('/') || self.0.as_str().contains("\\.")
    }
}

/// pprof's filters, and perf's. Within each list, one match is enough.
#[derive(Clone, Debug, Default)]
pub struct FrameFilter {
    /// Keeps the stacks that have a matching frame, whether or not that is shown.
    pub focus: Vec<Pattern>,
    /// Drops the stacks that have one.
    pub ignore: Vec<Pattern>,
    /// Leaves out matching frames. Their weight goes to the nearest caller that is shown.
    pub hide: Vec<Pattern>,
    /// Leaves out all other frames.
    pub show: Vec<Pattern>,
    /// Keeps the stacks whose sampled instruction is in one of these modules.
    pub dsos: Vec<String>,
    /// The same for functions.
    pub symbols: Vec<String>,
    /// Leaves out the frames that are not the user's own.
    pub own_code: Option<OwnCode>,
    /// At an address that has some of this code, leaves out the other code that was inlined into it.
    pub charges_inlined_to: Option<OwnCode>,
    /// Leaves out the repeats of recursive calls.
    pub collapses_recursion: bool,
    /// Otherwise an interpreter's frames are left out of the stacks that have its language's.
    pub shows_interpreter: bool,
    /// Otherwise a wait's innermost frame is the call that blocked.
    pub shows_scheduler: bool,
    /// Continues each wait into the stack that ended it.
    pub shows_wakers: bool,
}

/// A set of flags that says which of a filter's lists match a frame, or any of several frames.
#[derive(Clone, Copy, Default)]
pub struct Marks(u8);

impl Marks {
    const FOCUS: Self = Self(1);
    const IGNORE: Self = Self(2);
    const HIDE: Self = Self(4);
    const SHOW: Self = Self(8);
    const DSO: Self = Self(16);
    const SYMBOL: Self = Self(32);
    pub const INTERPRETED: Self = Self(64);

    #[inline]
    pub fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl std::ops::BitOr for Marks {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Self> for Marks {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Self>>(marks: I) -> Self {
        marks.into_iter().fold(Self::default(), |all, mark| all | mark)
    }
}

impl FrameFilter {
    /// Whether the profile must have source lines.
    pub fn needs_lines(&self) -> bool {
        self.own_code.is_some() || self.has_path_patterns()
    }

    fn has_path_patterns(&self) -> bool {
        self.patterns().iter().any(|(patterns, _)| patterns.iter().any(Pattern::is_for_paths))
    }

    pub fn hides_frames(&self) -> bool {
        !self.hide.is_empty() || !self.show.is_empty() || self.own_code.is_some()
    }

    pub fn drops_stacks(&self) -> bool {
        self.looks_at_callers() || !self.dsos.is_empty() || !self.symbols.is_empty()
    }

    /// Whether [`Self::admits`] looks at more than the sampled instruction.
    pub fn looks_at_callers(&self) -> bool {
        !self.focus.is_empty() || !self.ignore.is_empty()
    }

    fn patterns(&self) -> [(&[Pattern], Marks); 4] {
        [
            (&self.focus, Marks::FOCUS),
            (&self.ignore, Marks::IGNORE),
            (&self.hide, Marks::HIDE),
            (&self.show, Marks::SHOW),
        ]
    }

    fn matching(&self, is_match: impl Fn(&Pattern) -> bool) -> Marks {
        let lists = self.patterns().into_iter();
        lists.map(|(patterns, mark)| mark.only_if(patterns.iter().any(&is_match))).collect()
    }

    pub fn marks_of_function(&self, name: &str) -> Marks {
        let is_named = |wanted: &String| {
            wanted == name || (name.contains(unqualified(wanted)) && *wanted == bare(name))
        };
        self.matching(|pattern| pattern.is_match(name))
            | Marks::SYMBOL.only_if(self.symbols.iter().any(is_named))
    }

    pub fn marks_of_module(&self, path: &str, label: &str) -> Marks {
        let is_named = |wanted: &String| [path, label, base_name(path)].contains(&wanted.as_str());
        self.matching(|pattern| pattern.is_match(label))
            | self.marks_of_path(path)
            | Marks::DSO.only_if(self.dsos.iter().any(is_named))
    }

    pub fn marks_of_path(&self, path: &str) -> Marks {
        self.matching(|pattern| pattern.is_for_paths() && pattern.is_match(path))
    }

    /// Whether a stack passes, given the marks at its sampled instruction and those of all its frames.
    #[inline]
    pub fn admits(&self, sampled: Marks, all: Marks) -> bool {
        (self.dsos.is_empty() || sampled.has(Marks::DSO))
            && (self.symbols.is_empty() || sampled.has(Marks::SYMBOL))
            && (self.focus.is_empty() || all.has(Marks::FOCUS))
            && !all.has(Marks::IGNORE)
    }

    #[inline]
    pub fn shows(&self, frame: Marks) -> bool {
        (self.show.is_empty() || frame.has(Marks::SHOW)) && !frame.has(Marks::HIDE)
    }

    /// The marks of each frame. A pattern is tried once on each distinct name.
    pub(super) fn mark_frames(&self, profile: &Profile) -> Vec<Marks> {
        let of_function = |function: &Function| {
            self.marks_of_function(&function.label())
                | Marks::INTERPRETED.only_if(function.kind == FrameKind::Interpreted)
        };
        let functions: Vec<_> =
            profile.functions.par_iter().with_min_len(1024).map(of_function).collect();
        let of_module = |module: &Module| self.marks_of_module(&module.name, &module.label);
        let modules: Vec<_> = profile.modules.iter().map(of_module).collect();
        let has_path_patterns = self.has_path_patterns();
        let mut files = foldhash::HashMap::default();
        let mut own_frames = self.own_code.as_ref().map(|own| own.frame_test(profile));
        let mut marks = Vec::with_capacity(profile.frames.len());
        for frame @ Frame { function, location, line, .. } in &profile.frames {
            let module = profile.locations[*location as usize].module;
            let of_file = match line {
                Some(line) if has_path_patterns => {
                    *files.entry(&line.file).or_insert_with(|| self.marks_of_path(&line.file))
                }
                _ => Marks::default(),
            };
            // Unsampled weight may belong to the user's own code, so it is never hidden as foreign.
            // Nor is the frame that tells a waker's code from that of the thread which waited.
            let is_foreign = !profile.modules[module as usize].source.holds_marks()
                && own_frames.as_mut().is_some_and(|is_own| !is_own(frame));
            marks.push(
                functions[*function as usize]
                    | modules[module as usize]
                    | of_file
                    | Marks::HIDE.only_if(is_foreign),
            );
        }
        marks
    }
}
