//! Mending the start of a recorded frame-pointer chain on a machine with a link register.
//!
//! The chain holds what frames have stored. A function that has stored nothing yet has its caller
//! only in the link register, and the chain skips it.

use super::site::{Frame, SiteKind};
use super::sites::SiteFinder;
use super::state::Operand;
use super::{Origin, Unwinder};

use xunwind_plugin_api::{Abi, Registers};

/// `frames[leaf]` is the sampled user frame, and its recorded callers follow it.
pub fn mend(
    frames: &mut Vec<Frame>,
    leaf: usize,
    registers: &Registers,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) -> Option<()> {
    let Unwinder { sites, images, .. } = finder.unwinder;
    let site = sites.get(frames.get(leaf)?.site);
    let step = site.sure_step(images).filter(|step| !step.is_signal_frame())?;
    let link_column = match step.return_address.as_ref()? {
        Operand::Register { column, offset: 0 } => Some(*column),
        _ => None,
    };
    if abi.recorded_chain_has_link {
        // Second is the link register, and third what the frame's slot for it holds.
        let has_frame =
            !matches!(step.cfa, Operand::Register { column, offset: 0 } if column == abi.sp_column);
        let stale = leaf + if link_column.is_some() { 2 } else { 1 };
        if has_frame && stale < frames.len() && step.is_trusted {
            frames.remove(stale);
        }
        return Some(());
    }
    let link = registers.get(link_column.unwrap_or(abi.return_column))?;
    let resume = link.wrapping_add_signed(abi.return_offset);
    let caller = finder.mapped(resume, SiteKind::Recorded, Origin::LinkRegister)?;
    let caller_site = sites.get(caller.site);
    let is_in_chain = frames.get(leaf + 1).is_some_and(|next| next.address == caller.address);
    let is_missing = match link_column {
        // Only recursion puts the same address in both.
        Some(_) if step.is_trusted => {
            !is_in_chain || site.is_in_function_of(caller_site, images)?
        }
        Some(_) => !is_in_chain,
        // It has been stored, but maybe not linked in yet. After a call it points into this function.
        None => !is_in_chain && !site.is_in_function_of(caller_site, images)?,
    };
    if is_missing && caller_site.is_return_target(images).ok()? {
        frames.insert(leaf + 1, caller);
    }
    Some(())
}
