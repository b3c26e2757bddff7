//! A bound on the work of an analysis, so that no code can make it run for long.

/// How many more instructions may be run.
pub struct Budget(pub usize);

impl Budget {
    /// Pays for one instruction. False if nothing was left.
    pub fn spend(&mut self) -> bool {
        if self.is_empty() {
            return false;
        }
        self.0 -= 1;
        true
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }
}
