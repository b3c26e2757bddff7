//! The code that is mapped in one address space.

use super::Module;
use crate::address::{FileOffset, ProcessAddress};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

/// A run is split in two when it grows past this.
const RUN_SIZE: usize = 128;

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<ProcessAddress>,
    /// The offset in the module of the first byte.
    pub offset: FileOffset,
    pub module: Arc<Module>,
}

impl Mapping {
    #[inline]
    pub fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        self.offset + (address - self.range.start)
    }
}

/// Samples keep the space that they were taken in, so each change works on a copy. The mappings lie
/// in shared, sorted, non-empty runs, which keeps a copy cheap when a JIT has made 100,000 of them.
#[derive(Clone, Default)]
pub struct AddressSpace {
    runs: Vec<Arc<Vec<Mapping>>>,
    version: u64,
    /// The first file that was mapped: the executable, unless records were lost.
    pub program: Option<Arc<Module>>,
    /// The functions of jitdumps. They lie over the mappings, and outlast changes of protection.
    compiled: Option<Arc<AddressSpace>>,
}

impl AddressSpace {
    /// Spaces of one version have the same mappings.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn find(&self, address: ProcessAddress) -> Option<&Mapping> {
        let compiled = self.compiled.as_ref().and_then(|compiled| compiled.holding(address));
        compiled.or_else(|| self.holding(address))
    }

    #[inline]
    fn holding(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.first_ending_after(address).filter(|mapping| mapping.range.start <= address)
    }

    /// The mapping that holds `address`, or else the nearest below it.
    pub fn last_starting_by(&self, address: ProcessAddress) -> Option<&Mapping> {
        let starts_by = |mapping: &Mapping| mapping.range.start <= address;
        let run = self.runs[..self.runs.partition_point(|run| starts_by(&run[0]))].last()?;
        run[..run.partition_point(starts_by)].last()
    }

    pub fn overlaps(&self, range: &Range<ProcessAddress>) -> bool {
        self.first_ending_after(range.start).is_some_and(|mapping| mapping.range.start < range.end)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.runs.iter().flat_map(|run| run.iter())
    }

    /// Maps over whatever was there.
    pub fn insert(&mut self, mapping: Mapping) {
        if mapping.range.is_empty() {
            return;
        }
        self.remove(&mapping.range);
        let start = mapping.range.start;
        if self.runs.is_empty() {
            self.runs.push(Arc::default());
        }
        let index = self.run_ending_after(start).min(self.runs.len() - 1);
        let run = Arc::make_mut(&mut self.runs[index]);
        run.insert(run.partition_point(|other| other.range.end <= start), mapping);
        if run.len() > RUN_SIZE {
            let upper = run.split_off(RUN_SIZE / 2);
            self.runs.insert(index + 1, Arc::new(upper));
        }
    }

    /// The functions of jitdumps, to be changed.
    pub fn compiled_mut(&mut self) -> &mut AddressSpace {
        self.renew_version();
        Arc::make_mut(self.compiled.get_or_insert_default())
    }

    pub fn has_compiled(&self) -> bool {
        self.compiled.is_some()
    }

    fn renew_version(&mut self) {
        static VERSIONS: Mutex<u64> = Mutex::new(0);
        let mut latest = VERSIONS.lock();
        *latest += 1;
        self.version = *latest;
    }

    pub fn remove(&mut self, hole: &Range<ProcessAddress>) {
        self.renew_version();
        while !hole.is_empty() && self.overlaps(hole) {
            let index = self.run_ending_after(hole.start);
            let run = Arc::make_mut(&mut self.runs[index]);
            let position = run.partition_point(|other| other.range.end <= hole.start);
            let old = run[position].clone();
            let parts = [old.range.start..hole.start, hole.end..old.range.end];
            let kept = parts.into_iter().filter(|part| !part.is_empty()).map(|range| Mapping {
                offset: old.offset_of(range.start),
                module: old.module.clone(),
                range,
            });
            run.splice(position..=position, kept);
            if run.is_empty() {
                self.runs.remove(index);
            }
        }
    }

    #[inline]
    fn run_ending_after(&self, address: ProcessAddress) -> usize {
        self.runs.partition_point(|run| run.last().is_some_and(|last| last.range.end <= address))
    }

    #[inline]
    fn first_ending_after(&self, address: ProcessAddress) -> Option<&Mapping> {
        let run = self.runs.get(self.run_ending_after(address))?;
        run.get(run.partition_point(|mapping| mapping.range.end <= address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processes::Modules;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut random = fastrand::Rng::with_seed(1);
        let module = Modules::default().unknown();
        let mut space = AddressSpace::default();
        let mut table = vec![None; 4096];
        for round in 0..3000 {
            let start = random.u64(..3700);
            let range = start..start + random.u64(..if round % 500 == 0 { 390 } else { 6 });
            let offset = random.bool().then(|| random.u64(..1000));
            let (before, table_before) = (space.clone(), table.clone());
            let mapped = ProcessAddress(range.start)..ProcessAddress(range.end);
            match offset.map(FileOffset) {
                Some(offset) => {
                    space.insert(Mapping { range: mapped, offset, module: module.clone() });
                }
                None => space.remove(&mapped),
            }
            for address in range {
                table[address as usize] = offset.map(|offset| offset + address - start);
            }
            for address in start.saturating_sub(8)..start + 16 {
                let asked = ProcessAddress(address);
                let found = |space: &AddressSpace| Some(space.find(asked)?.offset_of(asked).0);
                assert_eq!(found(&space), table[address as usize]);
                assert_eq!(found(&before), table_before[address as usize]);
            }
        }
        assert!(space.runs.len() > 1);
    }
}
