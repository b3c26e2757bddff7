//! When threads left a CPU and came back.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchKind {
    /// The thread was created or has executed a program, perhaps with the id of one that has ended.
    Start,
    In,
    /// It left the CPU to wait for something.
    Blocked,
    /// It was taken off the CPU while it could run.
    Preempted,
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// In nanoseconds.
    pub time: u64,
    pub tid: u32,
    pub kind: SwitchKind,
}

/// The context switches of a whole input.
#[derive(Debug, Default)]
pub struct Switches {
    /// Not always in the order of time.
    pub list: Vec<Switch>,
    /// The last time that the input knows of.
    pub end: u64,
    /// Whether the input was made to hold them, even if no thread was switched.
    pub were_requested: bool,
}

/// The end of a wait, as the `sched_waking` tracepoint tells it. Its sample is the waker's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wakeup {
    /// The thread that is woken.
    pub tid: u32,
    /// Whether an interrupt wakes it. The thread that was running then has no part in that.
    pub is_in_interrupt: bool,
}
