//! Fitting C++ and Rust names into a column, by leaving out what says least about the function.

use crate::profile::names::{bare, is_in_word, original, outline};
use foldhash::{HashMap, HashSet};
use std::borrow::Cow;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Brackets nested deeper than this are never worth their room.
const DEEPEST_KEPT: usize = 3;
/// A frame with less room than this has no label.
pub const NARROWEST_LABEL: usize = 3;

/// The function's own name is the last thing to go.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let room = width.saturating_sub(1);
    // A mangled name says most at its start.
    if name.starts_with("_Z") {
        return format!("{}…", start_of(name, room)).into();
    }
    let name = original(name);
    let mut outlines = (0..=DEEPEST_KEPT).rev().map(|depth| outline(name, depth));
    if let Some(shorter) = outlines.find(|shorter| shorter.width() <= width) {
        return shorter.into();
    }
    let bare = bare(name);
    let own = own_name(&bare);
    if bare.width() <= width {
        bare.into()
    } else if own.width() <= room {
        format!("…{}", end_of(&bare, room)).into()
    } else {
        format!("{}…", start_of(own, room)).into()
    }
}

/// A name in a flame graph's frame of `room` columns. Where it has to be cut, the function's own name
/// says more than a piece of its namespace.
pub fn frame_label(name: &str, room: usize) -> String {
    if room < NARROWEST_LABEL.min(name.width()) {
        return String::new();
    }
    let short = shorten(name, room);
    let is_cut = short.starts_with('…') || short.ends_with('…');
    if is_cut { clip(&shortest_name(name), room).into() } else { short.into() }
}

/// The function's own name, without its namespaces, arguments and return type.
pub fn shortest_name(name: &str) -> String {
    let bare = bare(original(name));
    let own = own_name(&bare);
    // A template's instance has its return type in front.
    match own.rsplit_once(' ') {
        Some((_, last_word)) if !own.contains("operator") && !own.starts_with('[') => {
            last_word.into()
        }
        _ => own.into(),
    }
}

/// The start of a text, and `…` if that is not all of it.
pub fn clip(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        text.into()
    } else if width == 0 {
        "".into()
    } else {
        format!("{}…", start_of(text, width - 1)).into()
    }
}

/// The last part of a qualified name or a path. For a closure, that takes in the function around it.
pub fn own_name(name: &str) -> &str {
    // The stand-in for a missing symbol has no parts.
    if name.starts_with('[') {
        return name;
    }
    // A symbol's version has dots of its own.
    let name = name.split("@@").next().unwrap_or(name);
    let is_anonymous = |part: &str| part.starts_with('{') || part.starts_with("operator()");
    let starts = name.rmatch_indices("::").map(|(colons, _)| colons + 2);
    let mut parts = starts.map(|start| &name[start..]);
    let after = |separator| name.rsplit_once(separator).map(|(_, last)| last);
    parts
        .find(|part| !is_anonymous(part))
        .or_else(|| after('/'))
        .or_else(|| after('.'))
        .unwrap_or(name)
}

fn start_of(text: &str, width: usize) -> &str {
    &text[..fitting_bytes(text.chars(), width)]
}

pub fn end_of(text: &str, width: usize) -> &str {
    &text[text.len() - fitting_bytes(text.chars().rev(), width)..]
}

/// The length in bytes of as many letters as fit in `width` columns.
fn fitting_bytes(letters: impl Iterator<Item = char>, width: usize) -> usize {
    let (mut columns, mut bytes) = (0, 0);
    for letter in letters {
        columns += letter.width().unwrap_or(0);
        if columns > width {
            break;
        }
        bytes += letter.len_utf8();
    }
    bytes
}

/// Shortens names so that different ones stay different. Those that would be equal end in the
/// first word that tells them apart, or else in a number.
pub fn shorten_apart<'a>(names: &[&'a str], width: usize) -> Vec<Cow<'a, str>> {
    let mut shortened: Vec<_> = names.iter().map(|name| shorten(name, width)).collect();
    if names.iter().all(|name| name.width() <= width) {
        return shortened;
    }
    let mut alike = HashMap::<_, Vec<&str>>::default();
    for (name, short) in names.iter().zip(&shortened) {
        alike.entry(short).or_default().push(name);
    }
    let mut tags = HashMap::default();
    for mut group in alike.into_values() {
        group.sort_unstable();
        group.dedup();
        if group.len() > 1 {
            tags.extend(group.iter().copied().zip(distinct_tags(&group, width / 3)));
        }
    }
    for (name, short) in names.iter().zip(&mut shortened) {
        if name.width() > width
            && let Some(tag) = tags.get(name)
        {
            let room = width.saturating_sub(tag.width() + 3);
            *short = format!("{} ‹{tag}›", shorten(name, room)).into();
        }
    }
    shortened
}

/// For each of some sorted names, the word in which it first differs from its neighbours. If those
/// words do not tell all of them apart, the names are numbered instead.
fn distinct_tags(names: &[&str], width: usize) -> Vec<String> {
    let shared = |a: &str, b: &str| {
        a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    };
    let word = |(index, name): (usize, &&str)| {
        let neighbours =
            [index.wrapping_sub(1), index + 1].into_iter().filter_map(|other| names.get(other));
        let common_length = neighbours.map(|other| shared(name, other)).max().unwrap_or(0);
        let (same, rest) = name.split_at(common_length);
        let start = same.trim_end_matches(is_in_word).len();
        let end = name.len() - rest.trim_start_matches(is_in_word).len();
        start_of(&name[start..end], width).to_owned()
    };
    let words: Vec<_> = names.iter().enumerate().map(word).collect();
    let distinct: HashSet<_> = words.iter().filter(|word| !word.is_empty()).collect();
    if distinct.len() == names.len() {
        words
    } else {
        (1..=names.len()).map(|number| number.to_string()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPP: &str = "std::map<std::string, std::vector<int, std::allocator<int> > >::operator<<(std::string const&) const";
    const RUST: &str = "<alloc::vec::Vec<T, A> as core::ops::drop::Drop>::drop";

    #[test]
    fn detail_goes_as_the_room_shrinks() {
        for (name, width, short) in [
            (CPP, 100, CPP),
            (
                CPP,
                90,
                "std::map<string, vector<int, allocator<int>>>::operator<<(string const&) const",
            ),
            (CPP, 62, "std::map<string, vector<…>>::operator<<(string const&) const"),
            (CPP, 40, "std::map<…>::operator<<(…) const"),
            (CPP, 20, "std::map::operator<<"),
            (CPP, 16, "…map::operator<<"),
            ("app::run(int) (.llvm.12474400610517637329)", 16, "app::run(int)"),
            ("app::tokenize_everything::{{closure}}", 12, "tokenize_ev…"),
            ("/home/me/project/src/net/mod.rs:12", 16, "…c/net/mod.rs:12"),
            (RUST, 30, "<Vec<T, A> as Drop>::drop"),
            (RUST, 23, "<Vec<…> as Drop>::drop"),
            ("unlink_chunk.constprop.0", 16, "unlink_chunk"),
            ("_ZN3ast4makeEi", 10, "_ZN3ast4m…"),
            ("漢字漢字", 6, "漢字…"),
            (">>)(<", 0, "…"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn shortened_names_stay_apart() {
        let run = |unit| {
            format!("llvm::PassManager<llvm::{unit}, llvm::Analyses<int>>::run(llvm::{unit}&)")
        };
        let names = ["Module", "Function", "Loop", "Module"].map(run);
        let short = shorten_apart(&names.each_ref().map(String::as_str), 30);
        assert_eq!(short[1], "…::PassManager::run ‹Function›");
        assert!(short[2].ends_with("::run ‹Loop›") && short[0] == short[3], "{short:?}");
        let names = ["f<aaaa, x>()", "f<aaaa, y>()", "f<bbbb, x>()", "f<bbbb, y>()"];
        assert_eq!(
            shorten_apart(&names, 10),
            [1, 2, 3, 4].map(|number| format!("f<…>() ‹{number}›"))
        );
    }
}
