//! The exception for which C++ called `std::terminate`, as the Itanium ABI lays it out.
//!
//! The runtime finds it in a thread-local variable, which takes the debug information of two
//! libraries to reach. But the runtime's frames also have its address in their registers, and its
//! header proves what it is.

use super::{Cause, message};
use crate::inspect::memory::Memory;
use crate::inspect::{Inspection, Thread, only};
use xunwind_engine::symbols::demangle;

/// The first seven bytes of `exception_class` in libstdc++ and in libc++abi. The eighth is 1 for
/// an exception that `std::rethrow_exception` throws in the place of another.
const CLASSES: [&[u8; 7]; 2] = [b"GNUCC++", b"CLNGC++"];
/// The sizes that `_Unwind_Exception` has in some ABI. The thrown object comes after it.
const UNWIND_HEADER_SIZES: [u64; 3] = [32, 24, 88];
/// The sizes that the fields before it have, from `exceptionType` on.
const HEADER_SIZES: [u64; 4] = [80, 48, 44, 32];
/// Among those fields, in words.
const NEXT_EXCEPTION: i64 = 4;
const HANDLER_COUNT: u64 = 5;
/// The classes whose first member is their message.
const WITH_MESSAGE: [&[u8]; 2] = [b"St13runtime_error", b"St11logic_error"];
/// How the names start of the runtime's functions that call `std::terminate` for an exception.
const CALLERS_OF_TERMINATE: [&str; 7] = [
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_call_terminate",
    "__clang_call_terminate",
    "std::rethrow_exception",
    "std::__1::rethrow_exception",
    "_ZSt17rethrow_exception",
];
const MAX_BASES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
struct Exception {
    /// The address of `exceptionType`, where `nextException` of another points.
    header: u64,
    unwind_header: u64,
    is_dependent: bool,
}

pub fn uncaught_exception(inspection: &Inspection<'_>, thread: &Thread) -> Option<Cause> {
    let terminating = inspection
        .find_frame(thread, |name| matches!(name, "std::terminate()" | "_ZSt9terminatev"));
    // At a `noexcept` function, libstdc++ ends the program from inside its personality routine.
    let in_personality = || {
        let personality = inspection.find_frame(thread, |name| name == "__gxx_personality_v0")?;
        (inspection.find_frame(thread, |name| name == "abort")? < personality)
            .then_some(personality)
    };
    let runtime = match terminating {
        Some(frame) if is_called_for_exception(inspection, thread, frame) => frame + 1,
        // A register may still point to an exception that was handled long ago.
        Some(_) => return Some(Cause::Terminate),
        None => in_personality()?,
    };
    let memory = inspection.memory(thread);
    let values = inspection.register_values(thread, 0..=runtime);
    let found: Vec<_> =
        values.into_iter().filter_map(|value| exception_near(&memory, value)).collect();
    // An exception that was thrown in another's handler leads to that one.
    let is_earlier = |earlier: &Exception| {
        found.iter().any(|later| memory.word(later.header, NEXT_EXCEPTION) == Some(earlier.header))
    };
    let latest = only(found.iter().copied().filter(|exception| !is_earlier(exception)));
    Some(latest.and_then(|exception| describe(&memory, exception)).unwrap_or(Cause::Terminate))
}

/// Whether the runtime called the frame `terminating`, which it does only with an exception in hand.
fn is_called_for_exception(
    inspection: &Inspection<'_>,
    thread: &Thread,
    terminating: usize,
) -> bool {
    let caller =
        thread.stack.frames.get(terminating + 1).and_then(|frame| inspection.name_of(frame));
    caller.is_some_and(|name| CALLERS_OF_TERMINATE.iter().any(|start| name.starts_with(start)))
}

/// The exception that is being handled and whose header or object starts at `address`.
fn exception_near(memory: &Memory<'_>, address: u64) -> Option<Exception> {
    let after_header = HEADER_SIZES.map(|size| address.wrapping_add(size));
    let before_object = UNWIND_HEADER_SIZES.map(|size| address.wrapping_sub(size));
    let mut places = [address].into_iter().chain(after_header).chain(before_object);
    places.find_map(|place| {
        let exception = exception_at(memory, place)?;
        let handlers =
            memory.integer(exception.header.wrapping_add(HANDLER_COUNT * memory.word_size()), 4)?;
        (handlers != 0).then_some(exception)
    })
}

fn exception_at(memory: &Memory<'_>, unwind_header: u64) -> Option<Exception> {
    let is_dependent = is_dependent_class(memory, unwind_header)?;
    let sizes = if memory.word_size() == 8 { &HEADER_SIZES[..1] } else { &HEADER_SIZES[1..] };
    let mut candidates = sizes.iter().map(|&size| Exception {
        header: unwind_header.wrapping_sub(size),
        unwind_header,
        is_dependent,
    });
    candidates.find(|exception| {
        let Some(first) = memory.word(exception.header, 0) else { return false };
        if is_dependent {
            owner_of_object(memory, first).is_some()
        } else {
            mangled_name(memory, first).is_some()
        }
    })
}

/// The address of the `_Unwind_Exception` before a thrown object.
fn owner_of_object(memory: &Memory<'_>, object: u64) -> Option<u64> {
    let mut places = UNWIND_HEADER_SIZES.map(|size| object.wrapping_sub(size)).into_iter();
    places.find(|&place| is_dependent_class(memory, place) == Some(false))
}

/// `None` if there is no C++ `exception_class` at the address.
fn is_dependent_class(memory: &Memory<'_>, address: u64) -> Option<bool> {
    // The class is an integer, but on arm it is an array of characters.
    let class = memory.integer(address, 8)?;
    let mut orders = [class.to_be_bytes(), class.to_le_bytes()].into_iter();
    let bytes = orders.find(|bytes| CLASSES.iter().any(|known| bytes.starts_with(*known)))?;
    Some(bytes[7] == 1)
}

/// The name in a `std::type_info`, which follows its virtual table's address.
fn mangled_name(memory: &Memory<'_>, type_info: u64) -> Option<Vec<u8>> {
    let name = memory.c_string(memory.word(type_info, 1)?)?;
    // GCC puts a star before the name of a local type.
    let name = name.strip_prefix(b"*").unwrap_or(&name);
    name.iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(byte))
        .then(|| name.into())
}

fn describe(memory: &Memory<'_>, mut exception: Exception) -> Option<Cause> {
    if exception.is_dependent {
        exception =
            exception_at(memory, owner_of_object(memory, memory.word(exception.header, 0)?)?)?;
    }
    let type_info = memory.word(exception.header, 0)?;
    let spelled = demangle(&[b"_ZTS", &mangled_name(memory, type_info)?[..]].concat());
    let type_name = spelled.strip_prefix("typeinfo name for ").unwrap_or(&spelled).to_owned();

    // With single inheritance, a base's `type_info` follows the name, and the base starts the object.
    let bases = std::iter::successors(Some(type_info), |&derived| memory.word(derived, 2));
    let mut names = bases.take(MAX_BASES).map_while(|base| mangled_name(memory, base));
    let has_message = names.any(|name| WITH_MESSAGE.contains(&&name[..]));
    let is_object = |&object: &u64| {
        memory.word(object, 0).and_then(|table| memory.word(table, -1)) == Some(type_info)
    };
    let mut objects =
        UNWIND_HEADER_SIZES.map(|size| exception.unwind_header.wrapping_add(size)).into_iter();
    let text = objects
        .find(is_object)
        .filter(|_| has_message)
        .and_then(|object| memory.c_string(memory.word(object, 1)?));
    Some(Cause::Exception { type_name, message: text.map(|text| message(&text)) })
}
