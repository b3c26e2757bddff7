//! Doing work once for each distinct key, from any number of threads.

use foldhash::HashMap;
use parking_lot::Mutex;
use std::hash::Hash;
use std::sync::OnceLock;

/// A map whose values are computed on first use and then stay in place.
pub struct Memo<K, V> {
    slots: Mutex<HashMap<K, usize>>,
    values: boxcar::Vec<OnceLock<V>>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { slots: Mutex::default(), values: boxcar::Vec::new() }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    /// Threads that ask for the same key wait for one computation; other keys are not held up.
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> &V {
        let slot =
            *self.slots.lock().entry(key).or_insert_with(|| self.values.push(OnceLock::new()));
        self.values[slot].get_or_init(compute)
    }
}

impl<K, V> Memo<K, V> {
    /// The values computed so far, in no fixed order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.values.iter().filter_map(|(_, value)| value.get())
    }
}

/// A memo whose keys are small, dense numbers. Reading it takes no lock.
pub struct DenseMemo<V>(boxcar::Vec<OnceLock<V>>);

impl<V> Default for DenseMemo<V> {
    fn default() -> Self {
        Self(boxcar::Vec::new())
    }
}

impl<V> DenseMemo<V> {
    #[inline]
    pub fn get(&self, key: u32, compute: impl FnOnce() -> V) -> &V {
        loop {
            match self.0.get(key as usize) {
                Some(slot) => return slot.get_or_init(compute),
                // Another thread may be adding this very slot.
                None if self.0.count() > key as usize => std::hint::spin_loop(),
                None => _ = self.0.push(OnceLock::new()),
            }
        }
    }

    /// The value, if it has been computed.
    pub fn peek(&self, key: u32) -> Option<&V> {
        self.0.get(key as usize)?.get()
    }
}
