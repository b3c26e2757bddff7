//! Fitting C++ and Rust names into a column, by leaving out what says least about the function.

use std::borrow::Cow;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Brackets nested deeper than this are never worth their room.
const DEEPEST_KEPT: usize = 3;

pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let mut shorter = String::new();
    for depth in (0..=DEEPEST_KEPT).rev() {
        shorter = outline(name, depth);
        if shorter.width() <= width {
            return shorter.into();
        }
    }
    let mut room = width.saturating_sub(1);
    let fits = |letter: &char| {
        room.checked_sub(letter.width().unwrap_or(0)).map(|rest| room = rest).is_some()
    };
    // A mangled name says most at its start, and any other at its end.
    if name.starts_with("_Z") {
        return shorter.chars().take_while(fits).chain(['…']).collect::<String>().into();
    }
    let kept: Vec<_> = shorter.chars().rev().take_while(fits).collect();
    ['…'].iter().chain(kept.iter().rev()).collect::<String>().into()
}

/// The name without template arguments, parameters and what follows them: `ns::Class::method`.
pub fn bare(name: &str) -> String {
    let outline = outline(name, 0).replace("<…>", "");
    let end = outline.rfind("(…)").max(outline.rfind("()")).unwrap_or(outline.len());
    outline[..end].into()
}

/// Replaces what lies in more than `kept_depth` brackets by `…`, and drops the namespaces of the rest.
fn outline(name: &str, kept_depth: usize) -> String {
    let name = name.replace("(anonymous namespace)", "{anonymous}");
    let (mut text, mut depth, mut rest) = (String::new(), 0usize, name.as_str());
    // In Rust's `<Type as Trait>::method`, the first bracket holds the very name.
    let mut kept = kept_depth + usize::from(rest.starts_with('<'));
    while let Some(token) = next_token(&mut rest) {
        match token {
            "<" | "(" => {
                if depth <= kept {
                    text += token;
                    text.extend((depth == kept && !rest.starts_with(['>', ')'])).then_some('…'));
                }
                depth += 1;
            }
            ">" | ")" if depth > 0 => {
                depth -= 1;
                if depth <= kept {
                    text.truncate(text.trim_end().len());
                    text += token;
                }
                if depth == 0 {
                    kept = kept_depth;
                }
            }
            _ if depth > kept => {}
            "::" if depth > 0 && text.ends_with(is_in_word) => {
                text.truncate(text.trim_end_matches(is_in_word).len());
            }
            _ => text += token,
        }
    }
    text
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Operators' names are single tokens, so that their signs are not taken for brackets.
fn next_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    const SIGNS: [&str; 11] = ["()", "<=>", "<<=", ">>=", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let word = rest.len() - rest.trim_start_matches(is_in_word).len();
    let size = match word {
        0 if rest.starts_with("::") || rest.starts_with("->") => 2,
        0 => rest.chars().next()?.len_utf8(),
        _ if &rest[..word] == "operator" => {
            word + SIGNS.iter().find(|it| rest[word..].starts_with(**it)).map_or(0, |it| it.len())
        }
        _ => word,
    };
    let token;
    (token, *rest) = rest.split_at(size);
    Some(token)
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
            (CPP, 20, "…operator<<(…) const"),
            (RUST, 30, "<Vec<T, A> as Drop>::drop"),
            (RUST, 23, "<Vec<…> as Drop>::drop"),
            ("_ZN3ast4makeEi", 10, "_ZN3ast4m…"),
            ("漢字漢字", 6, "…漢字"),
            (">>)(<", 0, "…"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn bare_names() {
        assert_eq!(bare(CPP), "std::map::operator<<");
        assert_eq!(bare("Task::operator()(int) [clone .cold]"), "Task::operator()");
        assert_eq!(bare("main"), "main");
    }
}
