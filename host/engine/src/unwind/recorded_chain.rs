//! Where the kernel's frame-pointer chain and the unwind rules make up for each other.

use super::Origin;
use super::call_stack::{CallStack, Frame};
use super::frame_pointer::{FrameRecord, may_omit_frame_pointer};
use super::memory::StackMemory;
use super::operand::Operand;
use super::rule::UnwindRule;
use super::site::{SiteId, SiteKind};
use super::site_cache::SiteFinder;
use crate::images::PluginAbi;
use xunwind_model::sample::RecordedChain;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Abi, Column, Registers};

/// Corrects the second frame of a chain on a machine with a link register. The chain holds what
/// frames have stored, so it skips the caller of a function that has stored nothing yet.
pub fn correct_leaf_caller(
    stack: &mut CallStack,
    registers: &Registers,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) {
    let leaf = stack.kernel_depth;
    let frames = &mut stack.frames;
    let Some(leaf_frame) = frames.get(leaf) else { return };
    let Some(rule) = finder.sites.unconditional_rule(leaf_frame.site) else { return };
    if rule.is_signal_frame() || rule.return_address.is_none() {
        return;
    }
    if !abi.recorded_chain_has_link {
        if let Some(caller) = skipped_caller(&frames[leaf..], rule, registers, abi, finder) {
            frames.insert(leaf + 1, caller);
        }
        return;
    }
    // The chain's second entry is the link register, and its third is what the stack holds in the
    // place where that register is saved. In a function that has a frame, one of them is stale.
    let has_frame =
        !matches!(rule.cfa, Operand::Register { column, offset: 0 } if column == abi.sp_column);
    let stale = if link_column(rule).is_some() { leaf + 2 } else { leaf + 1 };
    if has_frame && stale < frames.len() && rule.is_trusted {
        frames.remove(stale);
    }
}

/// The register that holds the return address, if the function has not stored that yet.
fn link_column(rule: &UnwindRule) -> Option<Column> {
    match rule.return_address {
        Some(Operand::Register { column, offset: 0 }) => Some(column),
        _ => None,
    }
}

/// The caller that the link register shows, if the chain lacks it. `rule` is that of its first frame.
fn skipped_caller(
    chain: &[Frame],
    rule: &UnwindRule,
    registers: &Registers,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) -> Option<Frame> {
    let sites = finder.sites;
    let leaf = chain.first()?.site;
    let link_column = link_column(rule);
    let link = registers.get(link_column.unwrap_or(abi.return_column))?;
    let resume = link.wrapping_add_signed(abi.return_offset);
    let caller = finder.mapped(resume, SiteKind::Recorded, Origin::LinkRegister)?;
    let is_in_chain = chain.get(1).is_some_and(|next| next.address == caller.address);
    let is_missing = match link_column {
        // Only recursion puts the same address in both the register and the chain.
        Some(_) if rule.is_trusted => !is_in_chain || sites.is_in_function_of(leaf, caller.site)?,
        Some(_) => !is_in_chain,
        // The register has been stored, but the frame pointer may not lead to it yet. Once the
        // function has made a call, the register points into the function itself.
        None => !is_in_chain && !sites.is_in_function_of(leaf, caller.site)?,
    };
    if is_missing && sites.is_return_target(caller.site) == Ok(true) { Some(caller) } else { None }
}

/// A walk that has run out of stack memory, and the chain that the kernel took at the same moment.
pub struct Continuation<'a> {
    pub chain: &'a RecordedChain,
    /// The frame pointer as it was sampled, at which the chain starts.
    pub frame_pointer: u64,
    pub memory: &'a StackMemory<'a>,
    pub abi: &'a PluginAbi,
}

impl Continuation<'_> {
    /// Appends the chain's further callers, for as long as each callee is known to keep a frame
    /// pointer. Returns how the stack ends then, if that has changed.
    pub fn append_to(&self, frames: &mut Vec<Frame>, finder: &mut SiteFinder<'_>) -> Option<Stop> {
        let (sites, sheet) = (finder.sites, &self.abi.sheet);
        let rule = UnwindRule::from_rule(sheet.frame_pointer.as_ref().into_option()?, sheet);
        let record = FrameRecord::of(&rule, sheet)?;
        let mut frame = *frames.last()?;
        let last_unwound = self.index_of(frame, record, finder)?;
        for entry in &self.chain.user[last_unwound + 1..] {
            if !keeps_frame_pointer(frame.site, record, sheet, finder) {
                return None;
            }
            let resume = entry.0.wrapping_add_signed(sheet.return_offset);
            frame = finder.mapped(resume, SiteKind::Return, Origin::Recorded)?;
            if sites.is_return_target(frame.site) != Ok(true) {
                return None;
            }
            frames.push(frame);
            if sites.unconditional_rule(frame.site).is_some_and(UnwindRule::is_root) {
                return Some(Stop::Root);
            }
        }
        None
    }

    /// The place of an unwound frame in the chain. The dump holds the records that the kernel
    /// followed, so this goes by where a return address was read and not by its value alone.
    fn index_of(
        &self,
        frame: Frame,
        record: FrameRecord,
        finder: &mut SiteFinder<'_>,
    ) -> Option<usize> {
        let word_size = u64::from(self.abi.sheet.register_size);
        let (mut pointer, mut index) = (self.frame_pointer, 0);
        let record_end = |pointer: u64| {
            pointer.wrapping_add_signed(record.return_address).saturating_add(word_size)
        };
        // The records of the frame's callees lie wholly below its stack pointer.
        while record_end(pointer) <= frame.sp {
            let next = self.memory.load(pointer.wrapping_add_signed(record.saved_pointer)).ok()?;
            index += 1;
            // The chain may go on in a stack that lies lower.
            if next <= pointer {
                break;
            }
            pointer = next;
        }
        let entry = self.chain.user.get(index)?.0.wrapping_add_signed(self.abi.sheet.return_offset);
        let found = finder.mapped(entry, SiteKind::Recorded, Origin::Recorded)?;
        (index > 0 && found.address == frame.address).then_some(index)
    }
}

/// Whether the function that waits at a return address has made the record that its callee saved
/// a pointer to.
fn keeps_frame_pointer(
    id: SiteId,
    record: FrameRecord,
    abi: &Abi,
    finder: &SiteFinder<'_>,
) -> bool {
    let (sites, site) = (finder.sites, finder.sites.get(id));
    let by_rule = sites.unconditional_rule(id).and_then(|rule| FrameRecord::of(rule, abi));
    if by_rule == Some(record) && !may_omit_frame_pointer(site, finder) {
        return true;
    }
    let runtimes = sites.runtimes(&site.module);
    site.code(sites.images).is_some_and(|code| runtimes.keeps_frame_pointer(&code))
}
