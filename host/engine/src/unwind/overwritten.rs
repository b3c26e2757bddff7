//! Ending a stack where a crashed process has overwritten a return address.
//!
//! CFI is believed without a look at where it leads, since a running program's stack is sound. That
//! of a core file or a hung process need not be.

use super::call_stack::Frame;
use super::site::SiteKind;
use super::sites::Sites;
use xunwind_model::stop::Stop;

/// Drops the frames from the first false one on, and returns why the stack then ends.
#[cold]
pub fn check(frames: &mut Vec<Frame>, sites: Sites<'_>, stop: Stop) -> Stop {
    // An overflow by a few bytes leaves an address that is still in the code.
    let follows_no_call = |frame: &Frame| {
        let site = sites.get(frame.site);
        site.kind == SiteKind::Return
            && sites.is_return_target(frame.site) == Ok(false)
            && !site.is_function_pointer(sites.images)
    };
    match frames.iter().position(follows_no_call) {
        Some(index) => {
            frames.truncate(index);
            Stop::ImplausibleCaller
        }
        None => stop,
    }
}

/// Given a return address of 0: if the function can return, its real one has been overwritten.
pub fn has_zeroed_return_address(frame: Frame, sites: Sites<'_>) -> bool {
    sites.get(frame.site).code(sites.images).is_some_and(|code| code.can_return())
}
