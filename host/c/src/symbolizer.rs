//! Names for addresses that were found elsewhere.

use crate::arguments::{self, array, required};
use crate::error::guard;
use crate::options::{self, xunwind_options};
use crate::owned::{Owned, Storage, free};
use crate::stack::xunwind_location;
use std::ffi::c_char;
use xunwind::Symbolizer;

/// Names addresses in the binaries of any architecture, and keeps what it has read. Unlike the other
/// handles, it may be used by several threads at once.
pub struct xunwind_symbolizer(Symbolizer);

/// Makes a symbolizer that finds binaries and debug files as `options` say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_symbolizer_new(
    options: *const xunwind_options,
) -> Option<Box<xunwind_symbolizer>> {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let options = unsafe { options::read(options) }?;
        Ok(Some(Box::new(xunwind_symbolizer(Symbolizer::new(&options)?))))
    })
}

/// What is at an offset in a module's file, as an `xunwind_raw_frame` gives them. With a build id,
/// only that build is taken, wherever it is found. `[vdso]` needs one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_symbolize(
    symbolizer: Option<&xunwind_symbolizer>,
    module: *const c_char,
    build_id: *const u8,
    build_id_size: usize,
    file_offset: u64,
) -> *mut xunwind_location {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let (module, build_id) =
            unsafe { (arguments::path(module), array(build_id, build_id_size, "build_id")?) };
        let build_id = Some(build_id).filter(|id| !id.is_empty());
        let symbolizer = &required(symbolizer, "symbolizer")?.0;
        let symbols = symbolizer.open(required(module, "module")?, build_id)?;
        let mut storage = Storage::default();
        let location = xunwind_location::new(&symbols.at_file_offset(file_offset), &mut storage);
        Ok(Owned::give(location, storage))
    })
}

/// Frees a result of `xunwind_symbolize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_location_free(location: *mut xunwind_location) {
    // SAFETY: the header asks for a result of this library.
    unsafe { Owned::free(location) }
}

/// Frees a symbolizer. Its results stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_symbolizer_free(symbolizer: Option<Box<xunwind_symbolizer>>) {
    free(symbolizer);
}
