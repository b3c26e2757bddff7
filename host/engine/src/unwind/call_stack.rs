//! What the walker gives for a sample.

use super::Origin;
use super::rule::RuleListId;
use super::site::SiteId;
use xunwind_model::address::ProcessAddress;
use xunwind_model::stop::Stop;

/// One sample's frames, innermost first.
#[derive(Clone, Debug)]
pub struct CallStack {
    pub frames: Vec<Frame>,
    /// How many of the frames were not in the process: in the kernel, a hypervisor or a guest.
    pub kernel_depth: usize,
    pub stop: Stop,
    /// If the dump was exhausted, the size that would have given one more frame.
    pub wanted_dump_size: Option<u64>,
}

impl Default for CallStack {
    fn default() -> Self {
        Self { frames: Vec::new(), kernel_depth: 0, stop: Stop::AsRecorded, wanted_dump_size: None }
    }
}

impl CallStack {
    #[inline]
    pub fn limit_to(&mut self, max_depth: usize) {
        if self.frames.len() > max_depth {
            self.frames.truncate(max_depth);
            self.kernel_depth = self.kernel_depth.min(max_depth);
            if self.stop.unsampled().is_none() {
                self.stop = Stop::DepthLimit;
            }
        }
    }

    pub fn user_frames(&self) -> &[Frame] {
        &self.frames[self.kernel_depth..]
    }
}

/// One frame. It is kept small, since the walk copies it at every step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// For a caller, the return address.
    pub address: ProcessAddress,
    /// The stack pointer in this frame; 0 in a frame of a recorded chain.
    pub sp: u64,
    pub site: SiteId,
    pub origin: Origin,
    /// The site's rules, so that the walk need not look the site up.
    pub(super) rules: RuleListId,
}

impl Frame {
    /// A function that this frame's call went through, and that has left the stack.
    pub fn tail_call(&self, address: ProcessAddress, site: SiteId) -> Self {
        Self { address, sp: self.sp, site, origin: Origin::TailCall, rules: RuleListId::EMPTY }
    }
}
