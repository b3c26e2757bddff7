//! Most of the C library has no CFI and no frame pointer. Its instructions show how much is on the stack.

use crate::decode;
use std::collections::BTreeSet;
use xunwind_plugin_api::{CallSite, Column, Evidence, Image, RNone, Rule, Site, Value};

const FRAME_POINTER: Column = 14;
const MAX_STEPS: usize = 20_000;
const LONGEST_CALL: u64 = 12;

/// What a function has pushed since its entry.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    size: i64,
    /// Where a6 is saved, from the stack pointer at the entry.
    saved_frame_pointer: Option<i64>,
}

/// The rule at a site, if all paths from the function's entry agree on it. A path that leads on
/// from a call that never returns may disagree, and then there is none.
pub fn rule(image: &Image<'_>, site: &Site) -> Option<Rule> {
    let function = image.function_at(site.inside()).into_option()?;
    // A cold part is entered with the frame already built.
    if function.name.is_empty() || function.name.windows(5).any(|part| part == b".cold") {
        return None;
    }
    let (mut pending, mut seen) = (vec![(function.start, Frame::default())], BTreeSet::new());
    let mut at_site = BTreeSet::new();
    while let Some((address, before)) = pending.pop() {
        // Two frames at one address are enough to show a disagreement.
        let known = seen.range((address, Frame { size: i64::MIN, ..before })..).take(2);
        let is_open = known.filter(|(other, _)| *other == address).count() < 2;
        if !(function.start..function.end).contains(&address)
            || !is_open
            || !seen.insert((address, before))
        {
            continue;
        }
        if seen.len() > MAX_STEPS {
            return None;
        }
        let Some(instruction) = decode::at(image, address) else { continue };
        let stands_here = if site.interrupted {
            address == site.address
        } else {
            instruction.is_call && instruction.end == site.address
        };
        at_site.extend(stands_here.then_some(before));
        let size = before.size + instruction.pushed;
        let saved = instruction.saved_frame_pointer.map(|offset| offset - size);
        let saved_frame_pointer =
            before.saved_frame_pointer.or(saved).filter(|&slot| -slot <= size);
        let target = instruction.target.filter(|_| !instruction.is_call);
        for next in target.into_iter().chain(instruction.goes_on.then_some(instruction.end)) {
            pending.push((next, Frame { size, saved_frame_pointer }));
        }
    }
    let frame = at_site.first().filter(|frame| at_site.len() == 1 && frame.size >= 0)?;
    let entry_sp = Value::register(crate::SP).plus(frame.size);
    let saved = frame.saved_frame_pointer.map(|offset| entry_sp.plus(offset).load());
    let rule = Rule::new(Evidence::ANALYSIS, entry_sp.plus(4), entry_sp.load()).losing_others();
    Some(rule.recover(FRAME_POINTER, saved.unwrap_or(Value::register(FRAME_POINTER))))
}

/// Instructions have several lengths, so each is tried.
pub fn call_before(image: &Image<'_>, site: &Site) -> Option<CallSite> {
    image.uint_at(site.address.checked_sub(2)?, 2)?;
    let starts =
        (2..=LONGEST_CALL).step_by(2).filter_map(|length| site.address.checked_sub(length));
    let mut before = starts.filter_map(|start| decode::at(image, start));
    let is_call = before.any(|instruction| instruction.is_call && instruction.end == site.address);
    Some(CallSite { is_call, target: RNone })
}
