//! The conformance check of a plugin's library.

mod binary;
mod consistency;
mod core_layouts;
mod exercise;
mod stacks;

pub use binary::findings as findings_in_binary;
pub use stacks::differences;

use std::path::Path;
use std::sync::Arc;
use xunwind_engine::plugins::{Plugin, one_line};

/// What is wrong with the plugin in a library, in plain words.
pub fn findings(library: &Path) -> Vec<String> {
    let findings = match Plugin::load_unvalidated(library) {
        Ok(plugin) => findings_in_plugin(plugin),
        Err(cause) => vec![format!("{cause:#}")],
    };
    findings.iter().map(|finding| one_line(finding)).collect()
}

fn findings_in_plugin(plugin: Plugin) -> Vec<String> {
    // Like the host, the other checks rely on a sheet that has none of these faults.
    let faults = plugin.faults();
    if !faults.is_empty() {
        return faults;
    }
    let mut findings = consistency::findings(plugin.sheet());
    for (abi, facts) in plugin.abis() {
        findings.extend(core_layouts::findings(abi, facts));
    }
    findings.extend(exercise::findings(Arc::new(plugin)));
    findings
}
