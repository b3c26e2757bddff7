//! A part of a profile that is worked out when it is first needed.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

type Work<T> = Box<dyn FnOnce() -> T + Send>;

/// A value that is computed on first use. Clones share it, and what the closure captured is freed
/// once it has run.
#[derive(Clone)]
pub struct Lazy<T>(Arc<LazyLock<T, Work<T>>>);

impl<T> Lazy<T> {
    pub fn new(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(work))))
    }

    /// Computes the value now.
    #[cfg(all(feature = "recorder", feature = "viewer"))]
    pub fn force(&self) {
        LazyLock::force(&self.0);
    }
}

impl<T: Default + 'static> Default for Lazy<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
