//! The registers and stack slots at one point of a function.

use super::value::{Base, Origin, Value};
use xunwind_plugin_api::Column;

/// More slots than this are not followed.
const MAX_SLOTS: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub place: (Base, i64),
    pub size: u16,
    pub value: Value,
}

/// A register that is not listed holds nothing that the code may read. A slot that is not listed
/// holds an unknown value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    registers: Vec<(Column, Value)>,
    slots: Vec<Slot>,
}

impl State {
    pub fn get(&self, column: Column) -> Option<&Value> {
        let found = self.registers.binary_search_by_key(&column, |&(own, _)| own);
        found.ok().map(|index| &self.registers[index].1)
    }

    pub fn set(&mut self, column: Column, value: Value) {
        match self.registers.binary_search_by_key(&column, |&(own, _)| own) {
            Ok(index) => self.registers[index].1 = value,
            Err(index) => self.registers.insert(index, (column, value)),
        }
    }

    pub fn keep_registers(&mut self, keep: impl Fn(Column) -> bool) {
        self.registers.retain(|&(column, _)| keep(column));
    }

    /// Every value that came from `origin`.
    pub fn copies(&mut self, origin: Origin) -> impl Iterator<Item = &mut Value> {
        let registers = self.registers.iter_mut().map(|(_, value)| value);
        let values = registers.chain(self.slots.iter_mut().map(|slot| &mut slot.value));
        values.filter(move |value| value.origin == origin && origin != Origin::Untraced)
    }

    pub fn slot(&self, place: (Base, i64)) -> Option<&Slot> {
        self.slots
            .binary_search_by_key(&place, |slot| slot.place)
            .ok()
            .map(|index| &self.slots[index])
    }

    pub fn store(&mut self, slot: Slot) {
        self.forget(slot.place, slot.size.into());
        if self.slots.len() < MAX_SLOTS {
            self.slots.insert(self.slots.partition_point(|other| other.place < slot.place), slot);
        }
    }

    /// Forgets the slots that overlap `size` bytes from `place`.
    pub fn forget(&mut self, (base, start): (Base, i64), size: u64) {
        let end = start.saturating_add_unsigned(size);
        self.slots.retain(|&Slot { place: (other, at), size, .. }| {
            other != base || at >= end || at.saturating_add(size.into()) <= start
        });
    }

    /// Merges in the state of another path. `join` is told the register, if the value is in one.
    pub fn join(&mut self, other: &Self, join: impl Fn(Option<Column>, &Value, &Value) -> Value) {
        for &(column, theirs) in &other.registers {
            match self.get(column) {
                Some(mine) if *mine == theirs => {}
                Some(mine) => self.set(column, join(Some(column), mine, &theirs)),
                None => self.set(column, theirs),
            }
        }
        self.slots.retain_mut(|slot| {
            let Some(theirs) = other.slot(slot.place) else { return false };
            if theirs.size != slot.size {
                return false;
            }
            if theirs.value != slot.value {
                slot.value = join(None, &slot.value, &theirs.value);
            }
            true
        });
    }
}
