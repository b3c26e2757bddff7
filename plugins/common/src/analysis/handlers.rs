//! An interpreter's handlers, which are entered and left only by computed jumps.

use super::from_entry::FunctionFlow;
use crate::Program;
use xunwind_plugin_api::{Rule, Site};

/// Without a symbol, this many instructions that lower the stack pointer are tried as the entry. In
/// code with instructions of several lengths, most are misread halves of others.
const MAX_ENTRIES: usize = 24;

impl Program<'_, '_> {
    /// Gives a site the frame that its function has at its computed jumps.
    pub(super) fn rule_in_handler(&self, site: &Site) -> Option<Rule> {
        // Where calls push the return address, arguments are pushed too, so a handler's frame varies.
        if self.set.return_on_stack || (site.interrupted && !self.is_in_body(site)) {
            return None;
        }
        let flow = match self.image.function_at(site.inside()).into_option() {
            Some(function) => self.flow_from(function.start, function.start..function.end, site),
            None => self.flow_of_nearest_function(site),
        };
        let flow = flow?;
        // A site that the entry leads to is in no handler.
        if flow.at_site.is_some() {
            return None;
        }
        let at_jumps = flow.at_every_jump.filter(|state| self.has_saved_link(state))?;
        self.rule_in(&at_jumps)
    }

    fn flow_of_nearest_function(&self, site: &Site) -> Option<FunctionFlow> {
        self.possible_entries(site, MAX_ENTRIES).find_map(|(entry, flow)| {
            (self.ever_saves_link(&flow) && self.starts_prologue(entry, site)).then_some(flow)
        })
    }
}
