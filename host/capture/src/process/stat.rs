//! The text of `/proc/PID/stat`.

/// The kernel's `PF_EXITING` and `PF_KTHREAD`.
const FLAG_EXITING: u64 = 1 << 2;
const FLAG_KERNEL_THREAD: u64 = 1 << 21;

/// Times are in nanoseconds, but only as fine as a hundredth of a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: Vec<u8>,
    /// The letter that `ps` shows.
    pub state: u8,
    pub parent: u32,
    flags: u64,
    /// In user code and in the kernel.
    pub cpu_time: u64,
    /// That of the children which it has waited for.
    pub children_cpu_time: u64,
    /// Since the boot.
    pub start_time: u64,
}

impl Stat {
    pub fn parse(text: &[u8]) -> Option<Self> {
        // The name stands in parentheses, and may hold anything.
        let (open, close) = (memchr::memchr(b'(', text)?, memchr::memrchr(b')', text)?);
        let fields: Vec<_> = str::from_utf8(&text[close + 1..]).ok()?.split_whitespace().collect();
        // `position` counts as in the kernel's documentation, where the state is the third.
        let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let time = |position| number(position)?.checked_mul(tick);
        Some(Self {
            name: text.get(open + 1..close)?.into(),
            state: fields.first()?.bytes().next()?,
            parent: number(4)?.try_into().ok()?,
            flags: number(9)?,
            cpu_time: time(14)?.saturating_add(time(15)?),
            children_cpu_time: time(16)?.saturating_add(time(17)?),
            start_time: time(22)?,
        })
    }

    /// Whether it has exited, or is on its way.
    pub fn is_exiting(&self) -> bool {
        self.flags & FLAG_EXITING != 0 || matches!(self.state, b'Z' | b'X')
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.flags & FLAG_KERNEL_THREAD != 0
    }

    /// Whether it runs, or waits only for a CPU.
    pub fn is_runnable(&self) -> bool {
        self.state == b'R'
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields() {
        let stat =
            Stat::parse(b"7 (a) R (b) S 5 7 7 0 -1 4 0 0 0 0 3 2 1 0 20 0 1 0 100 0").unwrap();
        assert_eq!((&stat.name[..], stat.state, stat.parent), (&b"a) R (b"[..], b'S', 5));
        assert_eq!(stat.cpu_time, 5 * stat.children_cpu_time);
        assert_eq!(stat.start_time, 100 * stat.children_cpu_time);
        assert!(stat.is_exiting() && !stat.is_kernel_thread());
    }
}
