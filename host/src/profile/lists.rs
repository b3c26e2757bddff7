//! Many short lists in one allocation, so that walking a stack reads little memory.

use super::IndexSet;
use std::hash::Hash;

pub struct Lists<T> {
    items: Vec<T>,
    /// Where each list starts in `items`, and then where the last one ends.
    starts: Vec<u32>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { items: Vec::new(), starts: vec![0] }
    }
}

impl<T> Lists<T> {
    pub fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.items.extend(list);
        self.starts.push(self.items.len() as u32);
    }

    #[inline]
    pub fn of(&self, number: u32) -> &[T] {
        let index = number as usize;
        &self.items[self.starts[index] as usize..self.starts[index + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.starts.len() as u32 - 1).map(|number| self.of(number))
    }

    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> Lists<U> {
        Lists { items: self.items.iter().map(convert).collect(), starts: self.starts.clone() }
    }
}

impl<T: Eq + Hash> Lists<T> {
    /// The distinct lists, and the index among them of each list.
    pub fn distinct(&self) -> (IndexSet<&[T]>, Vec<u32>) {
        let mut distinct = IndexSet::default();
        let indices = self.iter().map(|list| distinct.insert_full(list).0 as u32).collect();
        (distinct, indices)
    }
}
