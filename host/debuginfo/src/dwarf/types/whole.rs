//! Which unit of a binary has each global variable, and where each record is defined.
//!
//! Finding that out takes every unit, and so every chunk of a compressed file. They are read a batch
//! at a time and let go, and the cache keeps the result.

use super::catalog::{Catalog, hash};
use super::names::ANONYMOUS;
use super::tables::{Place, Space};
use crate::dwarf::{DieId, UnitId};
use foldhash::{HashMap, HashSet};
use gimli::{UnitOffset, constants as dw};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use xunwind_model::wire::Cursor;

/// How many bytes of units a thread holds at a time.
const BATCH_SIZE: usize = 8 << 20;
/// It is part of the name in the cache. Raise it with any change to what is found or how it is kept.
const VERSION: u32 = 1;

#[derive(Default)]
pub(super) struct WholeIndex {
    /// Each variable's place, and its unit. By place.
    pub variables: Vec<(Place, UnitId)>,
    /// One definition for each hash of a qualified name. By hash.
    records: Vec<(u64, DieId)>,
}

/// What one unit adds to the index.
#[derive(Default)]
struct Share {
    variables: Vec<Place>,
    records: Vec<(u64, DieId)>,
    imports: Vec<UnitId>,
    /// Its entries are in a split file, which may come and go.
    is_skeleton: bool,
}

/// The hashes of the names of the scopes that have been read.
type ScopeNames = HashMap<DieId, Option<u64>>;

impl<'a> Catalog<'a> {
    pub(super) fn whole(&self) -> &WholeIndex {
        self.whole.get_or_init(|| {
            let Some((cache, checksums)) = self.debug_info.cache_and_checksums() else {
                return self.read_whole().0;
            };
            // Another hash function gives another name too.
            let name = format!("{:016x}.definitions-{VERSION}", hash(checksums));
            let cached = cache.load(&name).and_then(|(table, _)| WholeIndex::parse(&table));
            cached.unwrap_or_else(|| {
                let (whole, has_skeletons) = self.read_whole();
                if !has_skeletons {
                    cache.store(&name, &whole.to_bytes(), &[]);
                }
                whole
            })
        })
    }

    /// The definition that is most likely that of a declared record. The caller compares their names.
    /// `name` is the hash of its own.
    pub(super) fn record_anywhere(&self, declaration: DieId, name: u64) -> Option<DieId> {
        let wanted = self.qualified_hash(declaration, name, &mut ScopeNames::default())?;
        let records = &self.whole().records;
        Some(records[records.binary_search_by_key(&wanted, |&(hash, _)| hash).ok()?].1)
    }

    /// Equal for the entries whose [qualified names](Self::qualified_name) are, and far cheaper.
    fn qualified_hash(&self, record: DieId, name: u64, known: &mut ScopeNames) -> Option<u64> {
        let mut qualified = name;
        let specification = self.debug_info.die(record)?.reference(dw::DW_AT_specification);
        for scope in self.scopes_around(specification.unwrap_or(record)) {
            let read = || Some(hash(self.strip(scope)?.0.name().unwrap_or(ANONYMOUS)));
            if let Some(outer) = known.entry(scope).or_insert_with(read) {
                qualified = hash((qualified, outer));
            }
        }
        Some(qualified)
    }

    /// Also says whether any unit is a skeleton.
    fn read_whole(&self) -> (WholeIndex, bool) {
        let mut pending: Vec<_> = self.debug_info.units().collect();
        let mut shares =
            HashMap::from_iter(self.in_batches(|catalog, units| catalog.shares_of(units)));
        let (mut whole, mut has_skeletons) = (WholeIndex::default(), false);
        let mut seen: HashSet<_> = pending.iter().copied().collect();
        let mut defined = HashSet::default();
        while let Some(unit) = pending.pop() {
            let share = shares.remove(&unit).unwrap_or_else(|| self.share_of(unit));
            whole.variables.extend(share.variables.into_iter().map(|place| (place, unit)));
            whole.records.extend(share.records.iter().filter(|(hash, _)| defined.insert(*hash)));
            pending.extend(share.imports.into_iter().filter(|&import| seen.insert(import)));
            has_skeletons |= share.is_skeleton;
        }
        whole.variables.sort_by_key(|&(place, _)| place);
        whole.records.sort_unstable();
        (whole, has_skeletons)
    }

    /// Reads all units, a batch at a time and each with a catalog that is dropped afterwards. This
    /// starts threads of its own, since those of the caller's pool may all be waiting for it.
    pub(super) fn in_batches<T: Send + Sync>(
        &self,
        read: impl Fn(&Catalog<'_>, &[UnitId]) -> Vec<T> + Sync,
    ) -> impl Iterator<Item = T> {
        let units: Vec<_> = self.debug_info.units().collect();
        let batch_of = |&unit: &UnitId| self.debug_info.offset_of(unit) / BATCH_SIZE;
        let batches: Vec<_> = units.chunk_by(|one, next| batch_of(one) == batch_of(next)).collect();
        let found: Vec<_> = batches.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let work = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(batch) = batches.get(index) else { break };
                let copy = self.debug_info.with_own_chunks();
                let debug_info = copy.as_ref().unwrap_or(self.debug_info);
                let catalog = Catalog::new(debug_info, self.pointer_size as u8, 1);
                found[index].get_or_init(|| read(&catalog, batch));
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.threads.min(batches.len()) {
                // If no thread can be started, this one does all the work.
                _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        found.into_iter().filter_map(OnceLock::into_inner).flatten()
    }

    fn shares_of(&self, units: &[UnitId]) -> Vec<(UnitId, Share)> {
        // Most units repeat the records of the same headers, and the last unit's definition counts.
        let mut defined = HashSet::default();
        let share = |&unit| {
            let mut share = self.share_of(unit);
            share.records.retain(|&(hash, _)| defined.insert(hash));
            share.records.shrink_to_fit();
            (unit, share)
        };
        units.iter().rev().map(share).collect()
    }

    fn share_of(&self, unit: UnitId) -> Share {
        let Some(root) = self.debug_info.root(unit) else { return Share::default() };
        let (index, is_c, mut known) = (self.unit(unit), root.is_c(), ScopeNames::default());
        let record = |&(name, die): &(u64, DieId)| {
            // C has no scopes for the names of structs.
            Some((if is_c { name } else { self.qualified_hash(die, name, &mut known)? }, die))
        };
        Share {
            variables: index.variables.iter().map(|variable| variable.place).collect(),
            records: index.records.iter().filter_map(record).collect(),
            imports: index.imports.clone(),
            is_skeleton: root.unit.dwo_id.is_some(),
        }
    }
}

impl WholeIndex {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::from((self.variables.len() as u32).to_le_bytes());
        for (place, unit) in &self.variables {
            bytes.push(u8::from(place.space == Space::ThreadBlock));
            bytes.extend(place.address.to_le_bytes());
            bytes.extend((unit.slot() as u32).to_le_bytes());
        }
        for (hash, die) in &self.records {
            bytes.extend(hash.to_le_bytes());
            bytes.extend((die.unit.slot() as u32).to_le_bytes());
            bytes.extend((die.offset.0 as u64).to_le_bytes());
        }
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut input, mut whole) = (Cursor::new(bytes, false), Self::default());
        for _ in 0..input.u32()? {
            let space = if input.u8()? == 0 { Space::File } else { Space::ThreadBlock };
            let place = Place { space, address: input.u64()? };
            whole.variables.push((place, UnitId::at(input.u32()? as usize)));
        }
        while let Some(hash) = input.u64() {
            let unit = UnitId::at(input.u32()? as usize);
            whole.records.push((hash, DieId { unit, offset: UnitOffset(input.u64()? as usize) }));
        }
        Some(whole)
    }
}
