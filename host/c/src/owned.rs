//! Keeping alive what C is given.

use crate::error::guard;
use crate::text::c_string;
use std::any::Any;
use std::ffi::c_char;
use std::ptr;

/// The strings and arrays that some C structures point to. Their addresses hold until this is dropped.
#[derive(Default)]
pub struct Storage(Vec<Box<dyn Any>>);

impl Storage {
    /// NULL if it is empty.
    pub fn array<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        if items.is_empty() {
            return ptr::null();
        }
        let start = items.as_ptr();
        self.keep(items);
        start
    }

    pub fn value<T: 'static>(&mut self, value: T) -> *const T {
        self.array(vec![value])
    }

    pub fn string(&mut self, text: impl AsRef<[u8]>) -> *const c_char {
        self.array(c_string(text.as_ref()).into_bytes_with_nul()).cast()
    }

    pub fn optional_string(&mut self, text: Option<&str>) -> *const c_char {
        text.map_or(ptr::null(), |text| self.string(text))
    }

    /// An array that ends with NULL.
    pub fn strings(&mut self, texts: &[String]) -> *const *const c_char {
        let strings = texts.iter().map(|text| self.string(text)).chain([ptr::null()]).collect();
        self.array(strings)
    }

    pub fn keep(&mut self, value: impl Any) {
        self.0.push(Box::new(value));
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }
}

/// A structure that C must free, followed by all that it points to.
#[repr(C)]
pub struct Owned<T> {
    view: T,
    storage: Storage,
}

impl<T> Owned<T> {
    pub fn give(view: T, storage: Storage) -> *mut T {
        Box::into_raw(Box::new(Self { view, storage })).cast()
    }

    /// `view` is NULL, or came from [`Self::give`] and has not been freed.
    pub unsafe fn free(view: *mut T) {
        if !view.is_null() {
            // SAFETY: it is the first field of a boxed `Self`.
            free(Some(unsafe { Box::from_raw(view.cast::<Self>()) }));
        }
    }
}

pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}
