//! The objects that a traced program has reported.

use std::collections::{BTreeSet, HashMap};

/// Values of one type, side by side.
struct Run {
    start: u64,
    name: String,
    size: u64,
    count: u64,
}

impl Run {
    /// The offset into the value that holds a byte.
    fn holding(&self, at: u64) -> Option<u64> {
        at.checked_sub(self.start)
            .filter(|&offset| offset < self.size * self.count)
            .map(|offset| offset % self.size)
    }
}

#[derive(Default)]
pub struct Objects {
    objects: Vec<Run>,
    parts: HashMap<String, Vec<Run>>,
}

impl Objects {
    pub fn note(&mut self, start: u64, name: String, size: u64, count: u64) {
        self.objects.push(Run { start, name, size, count });
    }

    pub fn part(&mut self, outer: String, start: u64, name: String, size: u64, count: u64) {
        self.parts.entry(outer).or_default().push(Run { start, name, size, count });
    }

    /// `type+offset` for the object at an address and for each struct in it that holds the byte,
    /// both as it is and with any of the array indices set to 0.
    pub fn answers(&self, address: u64) -> BTreeSet<String> {
        let mut answers = BTreeSet::new();
        let found =
            self.objects.iter().rev().find_map(|object| Some((object, object.holding(address)?)));
        if let Some((object, offset)) = found.filter(|(object, _)| !object.name.is_empty()) {
            self.add_answers(&object.name, offset, &mut answers);
        }
        answers
    }

    /// Returns the offsets that it added for this type.
    fn add_answers(&self, name: &str, offset: u64, answers: &mut BTreeSet<String>) -> Vec<u64> {
        let mut offsets = vec![offset];
        for part in self.parts.get(name).into_iter().flatten() {
            if let Some(inner) = part.holding(offset) {
                let folded = self.add_answers(&part.name, inner, answers);
                offsets.extend(
                    folded.iter().flat_map(|folded| [part.start + folded, offset - inner + folded]),
                );
            }
        }
        if self.objects.iter().any(|object| object.name == name)
            || name.starts_with("struct ")
            || name.starts_with("class ")
        {
            answers.extend(offsets.iter().map(|offset| format!("{name}+{offset}")));
        }
        offsets
    }
}
