//! The conformance check of a plugin's library.

mod binary;
mod consistency;
mod core_layouts;
mod exercise;
mod stacks;

pub use binary::findings as findings_in_binary;
pub use stacks::differences;

use super::{Plugin, loader, one_line, validate};
use std::path::Path;
use std::sync::Arc;

/// What is wrong with the plugin in a library, in plain words.
pub fn findings(library: &Path) -> Vec<String> {
    let opened =
        loader::open(library, None).and_then(|header| Plugin::unvalidated(header, Some(library)));
    let findings = match opened {
        Err(cause) => vec![format!("{cause:#}")],
        Ok(plugin) => {
            let mut findings = validate::faults(plugin.sheet(), plugin.facts());
            // The other checks rely on what the host relies on.
            if findings.is_empty() {
                findings = consistency::findings(plugin.sheet());
                findings.extend(
                    plugin.abis().flat_map(|(abi, facts)| core_layouts::findings(abi, facts)),
                );
                findings.extend(exercise::findings(Arc::new(plugin)));
            }
            findings
        }
    };
    findings.iter().map(|finding| one_line(finding)).collect()
}
