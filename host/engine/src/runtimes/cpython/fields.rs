//! The layout of CPython 3.11 and 3.12, which publish no offsets.
//!
//! Each structure is a list of its fields up to the last that we read, and is laid out by C's rules.
//! A field is a letter for its type, with a count before it if several follow each other: `p` for a
//! pointer, a `long` or a size, `q` for 64 bits, `i` for 32, `h` for 16 and `b` for 8. Those that we
//! read have their names after a colon. `{` starts a nested structure that has a 64-bit member.

use super::layout::{Gil, Layout, OWNED_BY_C_STACK, Segments};
use crate::runtimes::frame_chain::{ChainLayout, Text};

struct Structures {
    runtime: &'static str,
    interpreter: &'static str,
    thread: &'static str,
    cframe: &'static str,
    frame: &'static str,
    code: &'static str,
    string: &'static str,
}

const V3_11: Structures = Structures {
    runtime: "5i p {:interpreters 3p q 35p i { i { p p:last_holder i:locked",
    interpreter: "p:next q p:head",
    thread: "p p:next p 7i p:cframe 9p i 2p p:native_thread_id i 3p i 3p 2q \
             p 3i 3p p:datastack_chunk p:datastack_top",
    cframe: "b p:current_frame p:previous",
    frame: "4p p:code p p:previous p:instr_ptr i b:is_entry b:owner p:localsplus",
    code: "6p i 2h i:argcount 3i i:firstlineno 5i 2p p:filename p:name p:qualname p:linetable \
           3p i p b:code_adaptive",
    string: "2p p:length p i:state p p:ascii_end 2p p:compact_end",
};

const V3_12: Structures = Structures {
    runtime: "5i p {:interpreters",
    interpreter: "p:next 2q i p 2i 3q p:head",
    thread: "p p:next p i:status 6i p:cframe 7p i 2p p:native_thread_id i 3p i 3p 2q \
             p:datastack_chunk p:datastack_top",
    cframe: "p:current_frame p:previous",
    frame: "p:code p:previous 5p p:instr_ptr i h b:owner p:localsplus",
    code: "6p i i:argcount 3i i:firstlineno 6i 2p p:filename p:name p:qualname p:linetable \
           2p q p i p b:code_adaptive",
    string: "2p p:length p i:state p:ascii_end p p:compact_end",
};

/// The sizes and alignments of an ABI that vary.
#[derive(Clone, Copy)]
pub struct DataModel {
    pub word_size: u8,
    /// The alignment of a 64-bit integer in a structure.
    pub wide_alignment: u8,
}

impl DataModel {
    fn offset_of(self, name: &str, fields: &str) -> Option<u64> {
        let mut end: u64 = 0;
        for field in fields.split_whitespace() {
            let (kind, own_name) = field.split_once(':').unwrap_or((field, ""));
            let (count, letter) = kind.split_at(kind.len() - 1);
            let (size, alignment) = match letter {
                "p" => (self.word_size, self.word_size),
                "q" => (8, self.wide_alignment),
                "{" => (0, self.wide_alignment),
                "i" => (4, 4),
                "h" => (2, 2),
                _ => (1, 1),
            };
            let start = end.next_multiple_of(alignment.into());
            if own_name == name {
                return Some(start);
            }
            end = start + count.parse().unwrap_or(1) * u64::from(size);
        }
        None
    }
}

pub fn layout(minor: u8, model: DataModel) -> Option<Layout> {
    let Structures { runtime, interpreter, thread, cframe, frame, code, string } = match minor {
        11 => V3_11,
        12 => V3_12,
        _ => return None,
    };
    let (at, word) = (|name, fields| model.offset_of(name, fields), u64::from(model.word_size));
    // The list of interpreters starts with a mutex.
    let interpreters = at("interpreters", runtime)?;
    let (gil, segments) = if minor == 11 {
        let gil = Gil::InRuntime {
            last_holder: at("last_holder", runtime)?,
            locked: at("locked", runtime)?,
        };
        let (previous_cframe, is_entry) = (at("previous", cframe)?, at("is_entry", frame)?);
        (gil, Segments::CFrames { previous_cframe, is_entry })
    } else {
        (Gil::WhileActive { status: at("status", thread)? }, Segments::EntryFrames)
    };
    let (length, ascii_size) = (at("length", string)?, at("ascii_end", string)?);
    let text = |name| Some(Text { pointer: at(name, code)?, length, header_size: ascii_size });
    // A `bytes` has its size and its hash after the two words of any object.
    let linetable =
        Text { pointer: at("linetable", code)?, length: 2 * word, header_size: 4 * word };
    let datastack_top = at("datastack_top", thread)?;
    Some(Layout {
        interpreters_head: interpreters + word,
        chain: ChainLayout {
            word_size: model.word_size,
            next_interpreter: at("next", interpreter)?,
            first_thread: at("head", interpreter)?,
            next_thread: at("next", thread)?,
            thread_id: at("native_thread_id", thread)?,
            current_frame: at("cframe", thread)?,
            thread_size: datastack_top + word,
            frame_in_record: Some(at("current_frame", cframe)?),
            previous: at("previous", frame)?,
            code: at("code", frame)?,
            owner: at("owner", frame)?,
            least_marker: OWNED_BY_C_STACK,
            frame_size: at("localsplus", frame)?,
            code_tag: 0,
            code_identity: at("argcount", code)?,
            code_size: linetable.pointer + word,
            name: at("name", code)?,
            name_identity: length,
            texts: [text("qualname")?, text("filename")?, linetable],
        },
        datastack_top,
        gil,
        segments,
        instr_ptr: at("instr_ptr", frame)?,
        tlbc_index: None,
        ob_type: word,
        ob_size: 2 * word,
        co_firstlineno: at("firstlineno", code)?,
        co_tlbc: 0,
        co_code_adaptive: at("code_adaptive", code)?,
        state: at("state", string)?,
        kind_bit: 2,
        compact_size: at("compact_end", string)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The right values are what `offsetof` gives with each version's headers.
    #[test]
    fn offsets_follow_the_rules_of_the_abi() {
        let offsets = |minor, word_size, wide_alignment| {
            let layout = layout(minor, DataModel { word_size, wide_alignment }).unwrap();
            let Layout { interpreters_head, chain, datastack_top, co_code_adaptive, .. } = layout;
            [
                interpreters_head,
                chain.first_thread,
                chain.thread_id,
                datastack_top,
                co_code_adaptive,
            ]
        };
        assert_eq!(offsets(11, 8, 8), [40, 16, 160, 304, 184]);
        assert_eq!(offsets(12, 8, 8), [40, 72, 144, 240, 192]);
    }
}
