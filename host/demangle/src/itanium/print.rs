//! From a tree to its text.
//!
//! A C++ type is written on both sides of what it declares, as in `void (*name)(int)`, so each node
//! has a left and a right part.

use super::tree::{Abbreviation, List, Node, NodeId, Precedence, Tree};
use crate::{MAX_DEPTH, MAX_NAME_SIZE};

/// Empty packs print nothing, so the size of the text does not bound the work.
const MAX_STEPS: usize = 4 * MAX_NAME_SIZE;

/// Why a tree has no text.
#[derive(Clone, Copy, Debug)]
pub enum PrintError {
    TooLong,
    TooDeep,
    TooManySteps,
    /// A node lacks a part, as a forward reference does that was never given its target.
    Incomplete,
}

pub fn print(tree: &Tree<'_>, root: NodeId) -> Result<String, PrintError> {
    let text = String::with_capacity(128);
    let mut printer = Printer { tree, text, depth: 0, steps: 0, pack: None, in_arguments: false };
    printer.whole(root)?;
    Ok(printer.text)
}

struct Printer<'t, 'a> {
    tree: &'t Tree<'a>,
    text: String,
    depth: usize,
    steps: usize,
    /// Set by the first parameter pack inside an expansion.
    pack: Option<PackPosition>,
    /// Whether a `>` would close a list of template arguments.
    in_arguments: bool,
}

#[derive(Clone, Copy)]
struct PackPosition {
    index: usize,
    count: usize,
}

impl<'a> Printer<'_, 'a> {
    fn push(&mut self, text: &str) -> Result<(), PrintError> {
        self.text.push_str(text);
        if self.text.len() > MAX_NAME_SIZE {
            return Err(PrintError::TooLong);
        }
        Ok(())
    }

    /// Goes one level deeper. The caller lowers `depth` again when it is done.
    fn descend(&mut self) -> Result<(), PrintError> {
        self.depth += 1;
        if self.depth >= MAX_DEPTH {
            return Err(PrintError::TooDeep);
        }
        Ok(())
    }

    /// The node that `id` stands for at this point of an expansion.
    fn resolve(&mut self, mut id: NodeId) -> Result<Node<'a>, PrintError> {
        loop {
            self.steps += 1;
            if self.steps >= MAX_STEPS {
                return Err(PrintError::TooManySteps);
            }
            id = match self.tree[id] {
                Node::Forward(target) => target.ok_or(PrintError::Incomplete)?,
                Node::ParameterPack(list) => {
                    let items = &self.tree[list];
                    let at = self.pack.get_or_insert(PackPosition { index: 0, count: items.len() });
                    items.get(at.index).copied().unwrap_or(Tree::EMPTY)
                }
                node => return Ok(node),
            }
        }
    }

    fn unqualified(&mut self, mut id: NodeId) -> Result<Node<'a>, PrintError> {
        loop {
            match self.resolve(id)? {
                Node::Qualified(inner, _) => id = inner,
                node => return Ok(node),
            }
        }
    }

    fn has_right_part(&mut self, mut id: NodeId) -> Result<bool, PrintError> {
        loop {
            id = match self.unqualified(id)? {
                Node::Pointer(inner) | Node::Reference(inner, _) => inner,
                Node::MemberPointer { member, .. } => member,
                node => return Ok(matches!(node, Node::Array { .. } | Node::Function { .. })),
            }
        }
    }

    /// What a pointer or reference leads to, and its sign. A reference to a reference collapses.
    fn pointee(&mut self, node: Node<'a>) -> Result<(NodeId, &'static str), PrintError> {
        match node {
            Node::Reference(mut target, mut sign) => {
                while let Node::Reference(inner, inner_sign) = self.resolve(target)? {
                    target = inner;
                    // `&` wins over `&&`, and sorts before it.
                    sign = sign.min(inner_sign);
                }
                Ok((target, sign))
            }
            Node::Pointer(target) => Ok((target, "*")),
            Node::MemberPointer { member, .. } => Ok((member, "::*")),
            _ => Err(PrintError::Incomplete),
        }
    }

    fn whole(&mut self, id: NodeId) -> Result<(), PrintError> {
        self.left(id)?;
        self.right(id)
    }

    fn left(&mut self, id: NodeId) -> Result<(), PrintError> {
        self.descend()?;
        match self.resolve(id)? {
            Node::Text(text) | Node::Abbreviation(&Abbreviation { usual: text, .. }) => {
                self.push(text)
            }
            Node::Number(number) => self.push(&number.to_string()),
            Node::Pattern(pattern, parts, _) => self.pattern(pattern, parts),
            Node::List(list) | Node::ArgumentPack(list) => self.list(list),
            Node::Nested(scope, name) => {
                self.whole(scope)?;
                self.push("::")?;
                self.whole(name)
            }
            Node::Suffixed(name, suffix) => {
                self.whole(name)?;
                self.whole(suffix)
            }
            Node::Module(name) => self.whole(name),
            Node::Constructor(class) => self.constructor(class),
            Node::TemplateArguments(list) => self.bracketed("<", list, ">"),
            Node::Greater(expression, _) if self.in_arguments => {
                self.push("(")?;
                self.whole(expression)?;
                self.push(")")
            }
            Node::Greater(expression, _) => self.whole(expression),
            Node::Expansion(pattern) => self.expansion(pattern),
            Node::Qualified(inner, qualifiers) => {
                self.left(inner)?;
                self.push(qualifiers)
            }
            node @ (Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. }) => {
                self.pointer(node)
            }
            Node::Array { element, .. } => self.left(element),
            Node::Function { result: Some(result), name: None, .. } => {
                self.left(result)?;
                self.push(" ")
            }
            Node::Function { result: None, name, .. } => {
                self.whole(name.ok_or(PrintError::Incomplete)?)
            }
            Node::Function { result: Some(declared), name: Some(name), .. }
            | Node::Declaration(declared, name) => {
                self.left(declared)?;
                if !self.has_right_part(declared)? {
                    self.push(" ")?;
                }
                self.whole(name)
            }
            Node::Forward(_) | Node::ParameterPack(_) => Err(PrintError::Incomplete),
        }?;
        self.depth -= 1;
        Ok(())
    }

    fn right(&mut self, id: NodeId) -> Result<(), PrintError> {
        self.descend()?;
        match self.resolve(id)? {
            Node::Qualified(inner, _) | Node::Declaration(inner, _) => self.right(inner)?,
            node @ (Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. }) => {
                let (target, _) = self.pointee(node)?;
                if let Node::Array { .. } | Node::Function { .. } = self.unqualified(target)? {
                    self.push(")")?;
                }
                self.right(target)?;
            }
            Node::Array { element, size } => {
                self.push(if self.text.ends_with(']') { "[" } else { " [" })?;
                self.whole(size)?;
                self.push("]")?;
                self.right(element)?;
            }
            Node::Function { result, parameters, qualifiers, .. } => {
                self.bracketed("(", parameters, ")")?;
                self.right(result.unwrap_or(Tree::EMPTY))?;
                self.whole(qualifiers)?;
            }
            _ => {}
        }
        self.depth -= 1;
        Ok(())
    }

    fn pointer(&mut self, node: Node<'a>) -> Result<(), PrintError> {
        let (target, sign) = self.pointee(node)?;
        self.left(target)?;
        let opening = match (self.unqualified(target)?, node) {
            (Node::Array { .. }, _) => " (",
            (Node::Function { .. }, _) => "(",
            (_, Node::MemberPointer { .. }) => " ",
            _ => "",
        };
        self.push(opening)?;
        if let Node::MemberPointer { class, .. } = node {
            self.whole(class)?;
        }
        self.push(sign)
    }

    fn constructor(&mut self, mut class: NodeId) -> Result<(), PrintError> {
        loop {
            class = match self.resolve(class)? {
                Node::Nested(_, name) | Node::Suffixed(name, _) => name,
                Node::Text(name) | Node::Abbreviation(&Abbreviation { constructor: name, .. }) => {
                    return self.push(name);
                }
                // A closure type has no name.
                _ => return Ok(()),
            }
        }
    }

    fn pattern(&mut self, pattern: &str, parts: List) -> Result<(), PrintError> {
        let outside = self.in_arguments;
        let mut parts = self.tree[parts].iter();
        for piece in pattern.split('%') {
            self.push(piece)?;
            if let Some(bracket) = piece.bytes().rfind(|byte| b"()[]<>".contains(byte)) {
                self.in_arguments = match bracket {
                    b'<' => true,
                    b'(' | b'[' => false,
                    _ => outside,
                };
            }
            if let Some(&part) = parts.next() {
                self.whole(part)?;
            }
        }
        self.in_arguments = outside;
        Ok(())
    }

    fn bracketed(&mut self, opening: &str, list: List, closing: &str) -> Result<(), PrintError> {
        let outside = std::mem::replace(&mut self.in_arguments, opening == "<");
        // `operator<` and nested lists keep their brackets apart, as in perf and gdb.
        let needs_space =
            |text: &str, bracket| bracket != "(" && bracket != ")" && text.ends_with(bracket);
        if needs_space(&self.text, opening) {
            self.text.push(' ');
        }
        self.push(opening)?;
        self.list(list)?;
        if needs_space(&self.text, closing) {
            self.text.push(' ');
        }
        self.in_arguments = outside;
        self.push(closing)
    }

    fn list(&mut self, list: List) -> Result<(), PrintError> {
        let start = self.text.len();
        for &item in &self.tree[list] {
            let before = self.text.len();
            let separator = if before > start { ", " } else { "" };
            self.push(separator)?;
            let after_comma = self.text.len();
            let has_comma = self.tree.precedence(item) == Precedence::Comma;
            if has_comma {
                self.text.push('(');
            }
            self.whole(item)?;
            if has_comma {
                self.text.push(')');
            }
            // An empty pack prints nothing, and so gets no comma either.
            if self.text.len() == after_comma {
                self.text.truncate(before);
            }
        }
        Ok(())
    }

    fn expansion(&mut self, pattern: NodeId) -> Result<(), PrintError> {
        let outer = self.pack.take();
        let start = self.text.len();
        self.whole(pattern)?;
        match self.pack {
            None => self.push("...")?,
            Some(PackPosition { count: 0, .. }) => self.text.truncate(start),
            Some(PackPosition { count, .. }) => {
                for index in 1..count {
                    self.pack = Some(PackPosition { index, count });
                    self.push(", ")?;
                    self.whole(pattern)?;
                }
            }
        }
        self.pack = outer;
        Ok(())
    }
}
