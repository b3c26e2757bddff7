//! What the cores of one bug have in common, whatever the build and the addresses.

use super::{Cause, Inspection, Thread};
use crate::profile::is_own_frame;
use crate::profile::names::original;

/// How many of the crashing thread's own functions count.
const FUNCTIONS: usize = 3;
/// The program's own frames lie among this many of the innermost.
const SEARCHED_FRAMES: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Signature {
    signal: String,
    cause: String,
    /// Innermost first.
    pub functions: Vec<String>,
}

impl Signature {
    pub fn of(inspection: &Inspection<'_>) -> Self {
        let signal = inspection.snapshot.signal.as_ref().map(|signal| signal.name.clone());
        let functions = match &inspection.cause {
            // A recursion may run out of stack in any of its functions, or in one that they call.
            Some(Cause::StackOverflow { functions, .. }) if !functions.is_empty() => {
                let mut names: Vec<_> =
                    functions.iter().map(|name| original(name).to_owned()).collect();
                names.sort_unstable();
                names.dedup();
                names
            }
            _ => inspection
                .failed_thread()
                .map_or_else(Vec::new, |(_, thread)| own_functions(inspection, thread)),
        };
        let cause = inspection.cause.as_ref().map(lasting_part);
        Self { signal: signal.unwrap_or_default(), cause: cause.unwrap_or_default(), functions }
    }

    /// Twelve hexadecimal digits, which are the same on every machine.
    pub fn digest(&self) -> String {
        let text = format!("{}\n{}\n{}", self.signal, self.cause, self.functions.join("\n"));
        format!("{:x}", md5::compute(text))[..12].into()
    }
}

impl Inspection<'_> {
    /// The thread whose stack stands for the crash, and its index in `threads`.
    pub fn failed_thread(&self) -> Option<(usize, &Thread)> {
        let mut threads = self.threads.iter().enumerate();
        let Some(Cause::Deadlock(tids)) = &self.cause else { return threads.next() };
        // The order of a cycle's threads in the core differs from run to run.
        let deadlocked = threads.filter(|(_, thread)| tids.contains(&thread.task.tid));
        deadlocked.min_by_key(|(_, thread)| own_functions(self, thread))
    }
}

/// A cause without what differs between runs and builds: numbers, paths and the program's data.
fn lasting_part(cause: &Cause) -> String {
    match cause {
        Cause::AbortMessage(message) => {
            let from_assertion =
                message.find("Assertion").map_or(&message[..], |start| &message[start..]);
            from_assertion.into()
        }
        Cause::Exception { type_name, .. } => format!("exception {type_name}"),
        Cause::Terminate => "terminate".into(),
        Cause::Panic(_) => "panic".into(),
        Cause::StackOverflow { .. } => "stack overflow".into(),
        Cause::NullCall { .. } => "null call".into(),
        Cause::Deadlock(_) => "deadlock".into(),
    }
}

/// Inlined functions count, so that the list is the same whatever the compiler inlined.
fn own_functions(inspection: &Inspection<'_>, thread: &Thread) -> Vec<String> {
    let engine = inspection.engine;
    // Each with whether it has a line.
    let mut functions = Vec::<(String, bool)>::new();
    for frame in thread.stack.frames.iter().take(SEARCHED_FRAMES) {
        let (module, symbolized) = (engine.module_of(frame.site), engine.symbolize(frame.site));
        // Without a name there is only the place in the file, which does not survive a rebuild.
        let place = || {
            format!(
                "{}+{:#x}",
                module.short_name(),
                symbolized.function_start.unwrap_or(symbolized.address)
            )
        };
        for scope in symbolized.inlined.iter().chain([&symbolized.function]) {
            let name = scope.name.as_deref().map_or_else(place, |name| original(name).into());
            if is_own_frame(module, &name, scope.line.as_ref().map(|line| &*line.file)) {
                functions.push((name, scope.line.is_some()));
            }
        }
    }
    // In a static program, only the lack of lines tells the C library's functions from the others.
    if functions.iter().any(|(_, has_line)| *has_line) {
        functions.retain(|(_, has_line)| *has_line);
    }
    let mut names: Vec<_> = functions.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    names.truncate(FUNCTIONS);
    names
}
