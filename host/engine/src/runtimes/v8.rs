//! V8, in Node.js: the names of its JIT code, and its builtins, which are in the binary but have no CFI.

use super::jit::{JitFunction, JitRuntime};
use super::native_code::{NativeCode, rule_at_entry};
use super::node;
use super::runtime::{Boundary, Runtime};
use crate::code::{Flow, calls_push};
use crate::images::Binary;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Column, Evidence, Operation, RSome, Rule, Stage};

pub const V8: JitRuntime = JitRuntime {
    name: "Node.js",
    is_in: |file| matches!(file, "node" | "nodejs") || file.starts_with("libnode.so"),
    environment: &[node::JITDUMP],
    environment_for: Some(node::environment_for),
    function,
    // V8 buffers megabytes of its jitdump before it writes any.
    is_lasting: Some(|name| name.starts_with(b"Builtin:") || name.starts_with(b"BytecodeHandler:")),
    ..JitRuntime::DEFAULT
};

/// What stands before the colon in the name of a JavaScript function, in some version or other.
const TAGS: [&str; 6] = ["JS", "LazyCompile", "InterpretedFunction", "Function", "Script", "Eval"];

/// Interpreted, baseline, Maglev and TurboFan code, and the mark of code that is specialised.
const TIER_MARKS: [char; 5] = ['~', '^', '+', '*', '\''];

/// `JS:*name file:line:column`. The name may be empty, and it and the file may hold spaces.
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (_, rest) = name.split_once(':').filter(|(tag, _)| TAGS.contains(tag))?;
    let rest = rest.trim_start_matches(TIER_MARKS);
    let file_start = [" /", " file:", " node:"].iter().filter_map(|start| rest.find(start)).min();
    let (function, place) = rest.split_at(file_start.or(rest.rfind(' ')).unwrap_or(rest.len()));
    let (mut file, mut line) = (place.trim(), None);
    for _ in ["column", "line"] {
        if let Some((before, number)) = file.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            (file, line) = (before, Some(number));
        }
    }
    let file = Some(file.strip_prefix("file://").unwrap_or(file)).filter(|file| !file.is_empty());
    let name = match (function, line) {
        // Only its line tells such a function from the others in its file.
        ("", Some(line)) => format!("(anonymous:{line})").into(),
        ("", None) => "(anonymous)".into(),
        (function, _) => function.into(),
    };
    Some(JitFunction { name, file, line })
}

/// These are called from code that has no frame, and preserve all its registers.
const WRITE_BARRIERS: [&str; 2] = ["RecordWrite", "EphemeronKeyBarrier"];

/// These are called from C++, and save its registers, which only their instructions show.
const ENTRIES: [&str; 3] = ["JSEntry", "JSConstructEntry", "JSRunMicrotasksEntry"];

struct Builtins;

/// Any binary may have V8 linked in.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(Builtins))
}

/// The stack pointer is no guide in builtins: their callees pop the arguments, and add to them.
impl Runtime for Builtins {
    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        let is_half_built = has_begun_callers_frame(code) == Some(true);
        is_half_built.then_some(Boundary::Stop(Stop::NoUnwindInfo))
    }

    fn caller_has_no_frame(&self, code: &NativeCode<'_>) -> bool {
        has_begun_callers_frame(code) == Some(false)
    }

    fn rule(&self, code: &NativeCode<'_>, stage: Stage) -> Option<Rule> {
        let name = builtin_name(code.name()).filter(|_| stage == Stage::WITHOUT_CFI)?;
        let by_frame_pointer = code.abi.sheet.frame_pointer.as_ref().into_option();
        if !code.site.interrupted {
            let callee = called_builtin(code)?;
            let calls_barrier = WRITE_BARRIERS.iter().any(|barrier| callee.starts_with(barrier));
            if calls_barrier || ENTRIES.contains(&name) {
                return None;
            }
            return by_frame_pointer.cloned();
        }
        if self.caller_has_no_frame(code) {
            return Some(rule_at_entry(Evidence::STUB, &code.abi.sheet, 0));
        }
        if name == "BaselineLeaveFrame" {
            // It is entered with a frame, and ends by leaving that.
            let has_frame = !has_written(code, by_frame_pointer?.cfa.base());
            return by_frame_pointer.filter(|_| has_frame).cloned();
        }
        // Each of these ends by jumping to the function that is being called.
        let is_tail_call = name.starts_with("CallFunction_")
            && code.decoder().at(code.site.address)?.flow == Flow::IndirectJump;
        is_tail_call.then(|| rule_at_entry(Evidence::STUB, &code.abi.sheet, 0))
    }
}

/// The name of the builtin that the call before a return address goes to.
fn called_builtin<'a>(code: &NativeCode<'a>) -> Option<&'a str> {
    // A jitdump's functions are laid out anew, so its calls do not show their callees.
    if code.binary.jit.is_some() {
        return None;
    }
    let call = code.abi.plugin.call_before(&code.abi.sheet, &code.binary.image(), &code.site);
    let call = call.ok().flatten()?;
    let callee = code.binary.function_at(call.target.into_option()?)?;
    builtin_name(callee.name.as_slice())
}

fn builtin_name(symbol: &[u8]) -> Option<&str> {
    str::from_utf8(symbol.strip_prefix(b"Builtins_").or(symbol.strip_prefix(b"Builtin:"))?).ok()
}

/// For a sample in the builtin that builds the frames of baseline code: whether it has begun to.
/// Where calls use a link register, that code builds the frame record itself.
fn has_begun_callers_frame(code: &NativeCode<'_>) -> Option<bool> {
    let sheet = &code.abi.sheet;
    let is_prologue = builtin_name(code.name())? == "BaselineOutOfLinePrologue";
    if !is_prologue || !code.site.interrupted || !calls_push(sheet) {
        return None;
    }
    Some(has_written(code, sheet.sp_column))
}

/// Whether an instruction between the function's start and the site sets or loads a register.
fn has_written(code: &NativeCode<'_>, column: Column) -> bool {
    let writes = |operation: &Operation| match *operation {
        Operation::Set { to, .. } | Operation::Load { to: RSome(to), .. } => to == column,
        _ => false,
    };
    let start = code.function().map_or(code.site.address, |function| function.start);
    let mut before = code.decoder().range(start..code.site.address);
    before.any(|decoded| decoded.instruction.operations.iter().any(writes))
}
