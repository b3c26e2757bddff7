//! Finds a frame's layout from its function's instructions.
//!
//! A compiler gives each instruction one layout, whichever way it is reached. So any path will do,
//! from the site to a return or from the entry to the site, as long as it is a real one. The false
//! paths, which lead on from calls that never come back, are what most of this code guards against.

mod budget;
mod callees;
mod exit;
mod fixed_frame;
mod from_entry;
mod handlers;
mod jit;
mod lagging;
mod layout;
mod search;
#[cfg(test)]
mod tests;
mod to_return;
mod walk;

use crate::Program;
use to_return::Reach;
use xunwind_plugin_api::{Evidence, Function, Rule, Site, Value};

impl Program<'_, '_> {
    /// The rule at a site in code without CFI, or `None` if the instructions leave it in doubt.
    ///
    /// The [`xunwind_plugin_api::Abi`] must list its preserved registers.
    pub fn analyse(&self, site: &Site) -> Option<Rule> {
        if self.image.bytes_at(site.inside()).is_empty()
            || !site.address.is_multiple_of(self.alignment())
            || self.in_conditional_exit(site)
        {
            return None;
        }
        self.rule_by_return(site, Reach::Function)
            .or_else(|| self.starts_thread(site).then(|| Rule::root(Evidence::ANALYSIS)))
            .or_else(|| self.rule_by_entry(site))
            .or_else(|| self.rule_by_return(site, Reach::PastTables))
            .or_else(|| self.rule_in_handler(site))
    }

    /// The rule for a sample in an epilogue that has begun to release its frame. Ask for it before
    /// CFI on targets where some compilers describe no epilogues.
    pub fn in_epilogue(&self, site: &Site) -> Option<Rule> {
        if !site.interrupted || !self.follows_release(site) || self.in_conditional_exit(site) {
            return None;
        }
        self.rule_by_return(site, Reach::Block)
    }

    /// The rule for a thread that `clone` has just started. It shares those instructions, and so
    /// their CFI, with its parent, whose return address it still has in its link register.
    pub fn in_new_thread(&self, site: &Site) -> Option<Rule> {
        let result = Value::register(self.abi.calls.result.into_option()?);
        let rule = || Rule::root(Evidence::ANALYSIS).only_if(result, Value::constant(0), !0);
        (site.interrupted && self.follows_thread_creation(site)).then(rule)
    }

    /// The rule where `clone` has called a new thread's function, for a C library whose CFI goes on
    /// describing the parent's frame there.
    pub fn at_thread_start(&self, site: &Site) -> Option<Rule> {
        (!site.interrupted && self.starts_thread(site)).then(|| Rule::root(Evidence::ANALYSIS))
    }

    /// Whether a table that describes only a function's body may be trusted at a sample: nothing
    /// close before it releases the frame, and nothing close after it builds one.
    pub fn is_in_body(&self, site: &Site) -> bool {
        !self.follows_release(site) && !self.precedes_prologue(site)
    }

    /// What the function's entry alone shows. It counts from the stack pointer wherever it can.
    pub fn rule_by_entry(&self, site: &Site) -> Option<Rule> {
        let Some(function) = self.image.function_at(site.inside()).into_option() else {
            return self.rule_by_searched_entry(site);
        };
        // Where calls push the return address, a cold part without a name looks like any function.
        if is_cold_part(&function) || self.set.return_on_stack && function.name.is_empty() {
            return None;
        }
        let flow = self.flow_from(function.start, function.start..function.end, site)?;
        let mut at_site = flow.state_at(site)?.clone();
        // The run has not seen the cases of a switch, one of which may have called `alloca`.
        if flow.at_every_jump.is_some()
            && self.has_set_frame_pointer(&at_site)
            && !self.is_fixed(&flow, function.start..function.end, &at_site)
        {
            at_site.move_stack(self, site.address);
        }
        self.rule_in(&at_site)
    }
}

/// The cold part of a function is entered with the frame already built.
fn is_cold_part(function: &Function<'_>) -> bool {
    function.name.windows(5).any(|part| part == b".cold")
}
