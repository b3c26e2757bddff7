//! The identity of a binary.

use std::fmt;

/// A GNU build id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// perf keeps at most this many bytes of an id, and older versions pad it with zeros.
    const RECORDED_SIZE: usize = 20;

    /// `None` for an id that is empty or all zeros, which perf writes when it could read none.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        bytes.iter().any(|&byte| byte != 0).then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether the two name the same build, allowing for the way perf stores ids.
    pub fn matches(&self, other: &Self) -> bool {
        self.as_recorded() == other.as_recorded()
    }

    /// The id as perf stores it: cut or padded to 20 bytes. It is equal for all ids that match.
    pub fn as_recorded(&self) -> Self {
        let mut bytes = [0; Self::RECORDED_SIZE];
        let size = self.0.len().min(Self::RECORDED_SIZE);
        bytes[..size].copy_from_slice(&self.0[..size]);
        Self(bytes.into())
    }

    /// Its place under a `.build-id` folder: `ab/cdef...`.
    pub fn index_path(&self) -> String {
        let mut hex = self.to_string();
        hex.insert(2, '/');
        hex
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_does_not_count() {
        let short = BuildId::new(&[0xab, 2, 3]).unwrap();
        assert!(short.matches(&BuildId::new(&[0xab, 2, 3, 0, 0]).unwrap()));
        assert!(!short.matches(&BuildId::new(&[0xab, 2, 3, 4]).unwrap()));
        assert_eq!(short.index_path(), "ab/0203");
        assert_eq!(BuildId::new(&[0; 20]), None);
    }
}
