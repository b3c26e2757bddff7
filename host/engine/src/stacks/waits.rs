//! The time off the CPU that each sample of a context switch stands for.

use std::ops::Range;
use xunwind_model::switches::{Switch, SwitchKind, Switches};

/// The idle task has this id on every CPU, and does not wait for anything.
const IDLE_TID: u32 = 0;

/// One stretch that a thread spent off the CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub times: Range<u64>,
    pub is_preempted: bool,
    /// When the thread had last come onto the CPU, or 0 if that is not known.
    pub ran_since: u64,
}

/// An input's context switches, from which samples are given their waits.
pub struct Waits {
    /// By thread, then by time.
    switches: Vec<Switch>,
    /// For each switch, whether a sample has been given the wait that it starts.
    is_taken: Vec<bool>,
    /// When the input ends.
    end: u64,
    /// The samples whose waits have no known end, because records are missing.
    pub unmatched: u64,
}

impl Waits {
    /// `None` if the input does not tell when threads were switched.
    pub fn new(switches: Switches) -> Option<Self> {
        let Switches { mut list, end, were_requested } = switches;
        let is_switch =
            |switch: &Switch| !matches!(switch.kind, SwitchKind::Start | SwitchKind::Exit);
        if !were_requested && !list.iter().any(is_switch) {
            return None;
        }
        list.sort_by_key(|switch| (switch.tid, switch.time));
        // A recording of whole CPUs sees a thread leave for the last time after it has exited.
        let mut exited = None;
        list.retain(|&Switch { tid, kind, .. }| {
            let is_over = exited == Some(tid) && kind != SwitchKind::Start;
            exited = (is_over || kind == SwitchKind::Exit).then_some(tid);
            !is_over
        });
        Some(Self { is_taken: vec![false; list.len()], switches: list, end, unmatched: 0 })
    }

    pub fn has_any(&self) -> bool {
        self.switches.iter().any(is_out)
    }

    /// The wait that starts with a thread's sample at `time`, unless another sample has had it.
    pub fn take(&mut self, tid: u32, time: u64) -> Option<Wait> {
        match self.search(tid, time) {
            Found::Wait(index, wait) => {
                let was_taken = std::mem::replace(&mut self.is_taken[index], true);
                (!was_taken).then_some(wait)
            }
            Found::Unmatched => {
                self.unmatched += 1;
                None
            }
            Found::Nothing => None,
        }
    }

    /// The wait that starts with a thread's sample at `time`. A thread that never comes back waits
    /// until the input ends.
    pub fn find(&self, tid: u32, time: u64) -> Option<Wait> {
        match self.search(tid, time) {
            Found::Wait(_, wait) => Some(wait),
            Found::Unmatched | Found::Nothing => None,
        }
    }

    fn search(&self, tid: u32, time: u64) -> Found {
        // An exited thread may have lost its id.
        if [IDLE_TID, u32::MAX].contains(&tid) {
            return Found::Nothing;
        }
        let at = |index: usize| self.switches.get(index).filter(|switch| switch.tid == tid);
        let mut index =
            self.switches.partition_point(|switch| (switch.tid, switch.time) < (tid, time));
        let previous = index.checked_sub(1).and_then(at);
        // The kernel writes the sample just before the switch out. With a coarse clock the switch in
        // before it may have the same time, and another writer may put the sample after its switch.
        match (previous, at(index)) {
            (Some(Switch { kind: SwitchKind::Exit, .. }), _) => return Found::Nothing,
            (_, Some(next)) if !is_out(next) && next.time == time => index += 1,
            (Some(previous), next) if is_out(previous) && !next.is_some_and(is_out) => index -= 1,
            _ => {}
        }
        let out = at(index).filter(|switch| is_out(switch));
        let end = match at(index + 1) {
            None => Some(self.end),
            Some(next) => {
                matches!(next.kind, SwitchKind::In | SwitchKind::Exit).then_some(next.time)
            }
        };
        let Some((out, end)) = out.zip(end) else {
            // A recording may stop between a sample and its switch.
            return if at(index).is_some() { Found::Unmatched } else { Found::Nothing };
        };
        let is_preempted = out.kind == SwitchKind::Preempted;
        let ran_since = index.checked_sub(1).and_then(at).map_or(0, |switch| switch.time);
        Found::Wait(index, Wait { times: out.time..end, is_preempted, ran_since })
    }
}

enum Found {
    /// With the index of the switch that starts it.
    Wait(usize, Wait),
    /// Records are missing, so the wait has no known end.
    Unmatched,
    Nothing,
}

/// For an input that is still growing. Later switches change nothing before a thread's last return
/// to a CPU, its start or its exit.
impl Waits {
    /// Whether the wait that starts with a thread's sample at `time` is known for good.
    pub fn is_settled(&self, tid: u32, time: u64) -> bool {
        let later =
            self.switches.partition_point(|switch| (switch.tid, switch.time) <= (tid, time));
        let mut own = self.switches[later..].iter().take_while(|switch| switch.tid == tid);
        own.any(|switch| !is_out(switch))
    }

    /// The switches that are still needed, by samples that are not settled or are yet to come.
    pub fn unsettled_switches(&self) -> Vec<Switch> {
        let threads = self.switches.chunk_by(|a, b| a.tid == b.tid);
        let tails = threads.flat_map(|own| {
            let start = own.iter().rposition(|switch| !is_out(switch));
            &own[start.unwrap_or(0)..]
        });
        tails.copied().collect()
    }
}

fn is_out(switch: &Switch) -> bool {
    matches!(switch.kind, SwitchKind::Blocked | SwitchKind::Preempted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use SwitchKind::{Blocked, Exit, In, Preempted, Start};

    fn waits(switches: &[(u64, SwitchKind)]) -> Waits {
        let list = switches.iter().map(|&(time, kind)| Switch { time, tid: 7, kind }).collect();
        Waits::new(Switches { list, end: 1000, were_requested: false }).unwrap()
    }

    #[test]
    fn a_wait_runs_to_the_next_switch_in_or_to_the_end_and_is_given_once() {
        let mut waits = waits(&[(51, Blocked), (11, Preempted), (30, In)]);
        assert_eq!(
            waits.take(7, 10),
            Some(Wait { times: 11..30, is_preempted: true, ran_since: 0 })
        );
        assert_eq!(waits.take(7, 11), None);
        assert_eq!(
            waits.take(7, 52),
            Some(Wait { times: 51..1000, is_preempted: false, ran_since: 30 })
        );
        assert_eq!((waits.take(8, 10), waits.unmatched), (None, 0));
    }

    #[test]
    fn a_wait_whose_end_was_lost_has_no_weight() {
        let mut waits = waits(&[(11, Blocked), (500, Blocked), (600, In)]);
        assert_eq!((waits.take(7, 10), waits.unmatched), (None, 1));
        assert_eq!(waits.take(7, 499).unwrap().times, 500..600);
    }

    #[test]
    fn an_exited_thread_does_not_wait_for_the_next_with_its_id() {
        let mut waits = waits(&[(5, Exit), (11, Blocked), (90, Start), (91, In), (95, Blocked)]);
        assert_eq!(waits.take(7, 10), None);
        assert_eq!(waits.take(7, 94).unwrap().times, 95..1000);
    }
}
