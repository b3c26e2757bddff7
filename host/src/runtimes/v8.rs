//! V8, in Node.js.

use super::jit::{JitFunction, JitRuntime, Variable};

pub const V8: JitRuntime = JitRuntime {
    name: "Node.js",
    is_in: |file| matches!(file, "node" | "nodejs") || file.starts_with("libnode.so"),
    environment: &[Variable::Options(
        "NODE_OPTIONS",
        "--perf-basic-prof --interpreted-frames-native-stack",
    )],
    function,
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
