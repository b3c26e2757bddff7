//! Collapsing recursion, direct or not.
//!
//! The frames between two calls of a function are left out only if their functions are all further
//! up the stack too. So every function keeps its total, each call that remains is one that was made,
//! and two unrelated uses of a generic function such as `fold` do not swallow the code between them.

use super::{Lists, Profile};

#[derive(Default)]
pub struct Collapser {
    /// Outermost first.
    path: Vec<Call>,
    /// By function, its last position in the path.
    positions: Vec<Option<u32>>,
    runs: Vec<u32>,
}

/// A frame, with its function at hand so that the loop over a stack need not look it up.
#[derive(Clone, Copy)]
pub struct FrameOfFunction {
    pub frame: u32,
    pub function: u32,
}

struct Call {
    frame: u32,
    function: u32,
    /// The function's position before this one.
    previous: Option<u32>,
}

impl Collapser {
    /// The stack in runs of one frame each, or `None` if there is nothing to leave out. `frames` has
    /// the frames of each run.
    pub fn collapse(
        &mut self,
        profile: &Profile,
        runs: &[u32],
        frames: &Lists<FrameOfFunction>,
    ) -> Option<&[u32]> {
        self.positions.resize(profile.functions.len(), None);
        self.truncate(0);
        // The position of the last frame that is the first of its function.
        let mut newest = 0;
        let mut is_shorter = false;
        let outermost_first = runs.iter().rev().flat_map(|&run| frames.of(run).iter().rev());
        for &FrameOfFunction { frame, function } in outermost_first {
            match self.positions[function as usize] {
                None => newest = self.path.len() as u32,
                Some(position) if position >= newest => {
                    self.truncate(position as usize);
                    is_shorter = true;
                }
                Some(_) => {}
            }
            let previous = self.positions[function as usize].replace(self.path.len() as u32);
            self.path.push(Call { frame, function, previous });
        }
        if !is_shorter {
            return None;
        }
        // In a view, the runs of single frames follow those of the locations.
        let first_single = profile.locations.len() as u32;
        self.runs.clear();
        self.runs.extend(self.path.iter().rev().map(|call| first_single + call.frame));
        Some(&self.runs)
    }

    fn truncate(&mut self, length: usize) {
        for Call { function, previous, .. } in self.path.drain(length..).rev() {
            self.positions[function as usize] = previous;
        }
    }
}
