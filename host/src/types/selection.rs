//! The type or the function that the user asked about.

/// Without either, everything that was sampled.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only accesses to types of this name, also where they are part of another.
    pub type_name: Option<String>,
    /// Only functions of this name, real or inlined, with their unsampled accesses too.
    pub function: Option<String>,
}

impl Selection {
    pub(super) fn has_type(&self, name: &str) -> bool {
        self.type_name
            .as_deref()
            .is_some_and(|wanted| is_called(without_keyword(name), without_keyword(wanted)))
    }

    pub(super) fn has_function(&self, name: &str) -> bool {
        self.function.as_deref().is_some_and(|wanted| is_called(name, wanted.trim()))
    }
}

fn without_keyword(name: &str) -> &str {
    match name.trim().split_once(' ') {
        Some(("struct" | "class" | "union" | "enum", rest)) => rest.trim_start(),
        _ => name.trim(),
    }
}

/// `wanted` may leave out leading scopes, template arguments, parameters and a clone's suffix.
fn is_called(name: &str, wanted: &str) -> bool {
    let mut depth = 0usize;
    let is_outside = |&character: &char| {
        let before = depth;
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        before == 0 && depth == 0
    };
    let bare: String =
        name.chars().filter(is_outside).take_while(|&character| character != '.').collect();
    let bare = bare.trim_end().trim_end_matches(" const").trim_end_matches("::");
    let ends_with_wanted = |name: &str| {
        name.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
    };
    ends_with_wanted(name) || ends_with_wanted(bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_given_short() {
        for name in ["push", "push.part.0", "a::Stack<b::C>::push(int) const", "a::push<T> (.cold)"]
        {
            assert!(is_called(name, "push") && is_called(name, name), "{name}");
        }
        assert!(is_called("a::Stack<b::C>::push(int)", "Stack::push"));
        for name in ["repush", "push_back", "push::inner", "pop<a::push>"] {
            assert!(!is_called(name, "push"), "{name}");
        }
        let selection = Selection { type_name: Some(" struct  Shape ".into()), function: None };
        assert!(selection.has_type("class geo::Shape") && !selection.has_type("geo::Shape *"));
    }
}
