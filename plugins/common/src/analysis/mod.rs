//! Finds a frame's layout from its function's instructions.

mod to_return;
mod walk;

use crate::Program;
use xunwind_plugin_api::{Rule, Site};

impl Program<'_, '_> {
    /// The rule at a site in code without CFI, or `None` if the instructions leave it in doubt.
    ///
    /// The [`xunwind_plugin_api::Abi`] must list its preserved registers.
    pub fn analyse(&self, site: &Site) -> Option<Rule> {
        self.rule_by_return(site)
    }
}
