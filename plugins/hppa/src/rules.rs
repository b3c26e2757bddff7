//! Where the rules come from, in the order in which they are tried.

use crate::facts::GATEWAY_END;
use crate::mirror::{self, MIRRORED};
use crate::sheet::{IAOQ, MRP, RP, SP};
use crate::unwind_table::{Entry, WithTable};
use crate::{Hppa, decode, signal, stubs};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, RuleQuery, Site, Stage, Value};
use xunwind_plugin_common::{Program, RuleSources, link};

/// A signal trampoline has two rules, where [`RuleSources::before_cfi`] has room for one.
pub fn answer(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
    let in_trampoline =
        signal::rules(image, &query.site).filter(|_| query.stage == Stage::BEFORE_CFI);
    in_trampoline.map_or_else(|| Hppa::answer(abi, image, query), Vec::from)
}

impl RuleSources for Hppa {
    /// GCC's CFI leaves out epilogues, and that of `clone` describes only the parent.
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        if Entry::at(image, site.inside()).is_some_and(|entry| entry.is_millicode) {
            return site.interrupted.then(|| returning_by_mrp(Evidence::UNWIND_TABLE));
        }
        stubs::rule(abi, image, site).or_else(|| {
            analysed(abi, image, |program| {
                let at_start = program.at_thread_start(site);
                at_start
                    .or_else(|| program.in_new_thread(site))
                    .or_else(|| program.where_cfi_lags(site))
            })
        })
    }

    /// The instructions come first. They show where each register is saved, and the table's entries
    /// for assembly are often a macro's defaults.
    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let entry = Entry::at(image, site.inside());
        if entry.is_some_and(|entry| entry.is_millicode) {
            return Vec::new();
        }
        // Data is executable, so a call through a bad pointer traps on the first word that is 0.
        if entry.is_none() && decode::word_at(image, site.address) == Some(0) {
            return link::or_frameless(Vec::new(), abi, site);
        }
        // Millicode leaves the return pointer alone, as a signal does.
        let interrupted = site.interrupted || decode::follows_millicode_call(image, site.address);
        let by_code =
            analysed(abi, image, |program| program.analyse(&Site { interrupted, ..*site }));
        let by_table = || entry.filter(|_| !site.interrupted)?.rule_in_body();
        // The jump of a switch may go through a spare return pointer, and so look like a return.
        let as_at_calls = analysed(abi, image, |program| {
            let is_in_body = site.interrupted && entry.is_some() && program.is_in_body(site);
            let waiting =
                Site { address: site.address.checked_add(4)?, interrupted: false, ..*site };
            is_in_body.then(|| program.rule_by_entry(&waiting)).flatten()
        });
        by_code.or_else(by_table).into_iter().chain(as_at_calls).collect()
    }

    /// The gateway page keeps no frame on the program's stack.
    fn in_missing_vdso(_: &Abi, _: &Image<'_>, site: &Site) -> Vec<Rule> {
        let (pc, zero) = (Value::register(IAOQ), Value::constant(0));
        let rule = returning_by_mrp(Evidence::STUB).only_if(pc, zero, !(GATEWAY_END - 1));
        Vec::from_iter(site.interrupted.then_some(rule))
    }
}

fn analysed(
    abi: &Abi,
    image: &Image<'_>,
    ask: impl FnOnce(Program<'_, '_>) -> Option<Rule>,
) -> Option<Rule> {
    ask(MIRRORED.program(abi, &Image::new(&WithTable(image)))).map(mirror::rule)
}

fn returning_by_mrp(evidence: Evidence) -> Rule {
    Rule::new(evidence, Value::register(SP), Value::register(MRP)).recover(RP, Value::register(RP))
}
