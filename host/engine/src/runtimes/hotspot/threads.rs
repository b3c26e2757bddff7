//! The names that a Java program has given its threads. The kernel has only their first 15 bytes,
//! and a core not even those.

use super::methods::Symbols;
use super::stream::Stream;
use super::tables::{Field, Tables};
use crate::runtimes::reader::Reader;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::text::printable;

const MAX_THREADS: u64 = 1 << 20;
const MAX_NAME_SIZE: u64 = 4096;
/// Up to JDK 20, a field's description is this many 16-bit numbers.
const FIELD_SLOTS: usize = 6;
/// From JDK 21 on, each of these flags of a field adds a number to its description.
const FLAGS_WITH_NUMBERS: u32 = 1 << 0 | 1 << 2 | 1 << 4;

/// By the start of each thread's stack, that stack's end and the thread's name.
#[derive(Default)]
pub struct ThreadNames(BTreeMap<u64, (u64, Arc<str>)>);

impl ThreadNames {
    pub fn read(tables: &Tables, bias: u8, memory: Reader<'_>) -> Option<Self> {
        let heap = Heap::new(tables, bias, memory)?;
        let field = |name: &str| {
            tables.field(&[&format!("JavaThread::{name}"), &format!("Thread::{name}")])
        };
        let (object, base, size) =
            (field("_threadObj")?, field("_stack_base")?, field("_stack_size")?);
        // After JDK 11 a thread has a handle to its object.
        let has_handle = tables.field(&["Threads::_thread_list"]).is_none();
        let named = |thread| {
            let object = object.at(thread, memory)?;
            let name = heap.name_of(if has_handle { memory.word(object, 0)? } else { object })?;
            let end = base.at(thread, memory)?;
            Some((end.checked_sub(size.at(thread, memory)?)?, (end, name)))
        };
        Some(Self(java_threads(tables, memory)?.into_iter().filter_map(named).collect()))
    }

    pub fn of_stack(&self, address: u64) -> Option<Arc<str>> {
        let (_, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| name.clone())
    }
}

fn java_threads(tables: &Tables, memory: Reader<'_>) -> Option<Vec<u64>> {
    let field = |name| tables.field(&[name]);
    if let Some(first) = field("Threads::_thread_list") {
        let (next, mut seen) = (field("JavaThread::_next")?, foldhash::HashSet::default());
        let threads = std::iter::successors(first.value(memory), |&thread| next.at(thread, memory));
        return Some(threads.take_while(|&thread| thread != 0 && seen.insert(thread)).collect());
    }
    let list = field("ThreadsSMRSupport::_java_thread_list")?.value(memory)?;
    let count = field("ThreadsList::_length")?.at(list, memory)?.min(MAX_THREADS);
    let entries = field("ThreadsList::_threads")?.at(list, memory)?;
    Some(
        (0..count)
            .map_while(|index| memory.word(entries, index * u64::from(memory.word_size)))
            .collect(),
    )
}

/// What it takes to follow `Thread.name` to its text.
struct Heap<'a> {
    memory: Reader<'a>,
    name: u64,
    value: u64,
    coder: u64,
    /// The base and the shift of compressed references, if they are in use.
    compression: Option<(u64, u32)>,
    /// Where an array has its length and its elements.
    array: Range<u64>,
}

impl<'a> Heap<'a> {
    fn new(tables: &Tables, bias: u8, memory: Reader<'a>) -> Option<Self> {
        let class = |name: &str| {
            let old = format!(
                "SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]"
            );
            let new =
                format!("vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]");
            tables.field(&[&new, &old])?.value(memory)
        };
        let offset_in = |class, name| field_offset(class, name, tables, bias, memory);
        let (thread, string) = (class("Thread")?, class("String")?);
        let narrow = |name: &str| {
            let owners =
                ["CompressedOops::", "CompressedOops::_narrow_oop.", "Universe::_narrow_oop."];
            owners
                .iter()
                .find_map(|owner| tables.field(&[&format!("{owner}{name}")]))?
                .value(memory)
        };
        let is_on = |flag| tables.is_flag_on(flag, memory);
        let compression = narrow("_base").zip(narrow("_shift").map(|shift| shift as u32 & 31));
        let compression = compression.filter(|_| is_on("UseCompressedOops"));
        let word_size = u64::from(memory.word_size);
        let length = if is_on("UseCompactObjectHeaders") {
            word_size
        } else if is_on("UseCompressedClassPointers") {
            word_size + 4
        } else {
            2 * word_size
        };
        // Up to JDK 22, the elements start at a whole word.
        let is_packed = tables.field(&["nmethod::_immutable_data"]).is_some();
        let elements =
            if is_packed { length + 4 } else { (length + 4).next_multiple_of(word_size) };
        Some(Self {
            memory,
            name: offset_in(thread, "name")?,
            value: offset_in(string, "value")?,
            coder: offset_in(string, "coder")?,
            compression,
            array: length..elements,
        })
    }

    fn reference(&self, object: u64, offset: u64) -> Option<u64> {
        let Some((base, shift)) = self.compression else {
            return self.memory.pointer(object, offset);
        };
        let narrow = self.memory.uint(object, offset, 4).filter(|&narrow| narrow != 0)?;
        base.checked_add(narrow << shift)
    }

    fn name_of(&self, thread: u64) -> Option<Arc<str>> {
        let (memory, string) = (self.memory, self.reference(thread, self.name)?);
        let array = self.reference(string, self.value)?;
        let size = memory
            .uint(array, self.array.start, 4)
            .filter(|size| (1..MAX_NAME_SIZE).contains(size))?;
        let bytes = memory.bytes(array, self.array.end, size)?;
        let text: String = match memory.uint(string, self.coder, 1)? {
            0 => bytes.into_iter().map(char::from).collect(),
            1 => {
                let units = bytes.chunks(2).filter_map(|unit| memory.uint_in(unit, 0, 2));
                String::from_utf16(&Vec::from_iter(units.map(|unit| unit as u16))).ok()?
            }
            _ => return None,
        };
        Some(printable(text.as_bytes()).into())
    }
}

/// Where the instances of a class have a field.
fn field_offset(
    class: u64,
    wanted: &str,
    tables: &Tables,
    bias: u8,
    memory: Reader<'_>,
) -> Option<u64> {
    let field = |name| tables.field(&[name]);
    let array = |pointer: Field, kind, unit: u64| {
        let array = pointer.at(class, memory)?;
        let length = field("Array<int>::_length")?.at(array, memory)?;
        memory.bytes(array, field(kind)?.offset, length * unit)
    };
    let mut names_and_offsets = Vec::new();
    if let Some(pointer) = field("InstanceKlass::_fieldinfo_stream") {
        let bytes = array(pointer, "Array<u1>::_data", 1)?;
        let mut stream = Stream { rest: &bytes, bias };
        let (count, _injected) = (stream.unsigned()?, stream.unsigned()?);
        for _ in 0..count {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
            for _ in 0..(flags? & FLAGS_WITH_NUMBERS).count_ones() {
                stream.unsigned()?;
            }
            names_and_offsets.push((u64::from(name?), u64::from(offset?)));
        }
    } else {
        let bytes = array(field("InstanceKlass::_fields")?, "Array<u2>::_data", 2)?;
        let count = field("InstanceKlass::_java_fields_count")?.at(class, memory)?;
        for entry in bytes.chunks_exact(2 * FIELD_SLOTS).take(count as usize) {
            let slot = |index: u64| memory.uint_in(entry, 2 * index, 2);
            // The offset has two bits of a tag below it.
            names_and_offsets.push((slot(1)?, (slot(5)? << 16 | slot(4)?) >> 2));
        }
    }
    let (symbols, pool) =
        (Symbols::new(tables)?, field("InstanceKlass::_constants")?.at(class, memory)?);
    let is_wanted = |name| symbols.in_pool(pool, name, memory).is_some_and(|name| name == wanted);
    names_and_offsets.into_iter().find(|(name, _)| is_wanted(*name)).map(|(_, offset)| offset)
}
