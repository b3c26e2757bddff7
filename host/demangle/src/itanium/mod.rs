//! C++ names, by the Itanium C++ ABI, spelled as `llvm-cxxfilt` spells them.
//!
//! No crate does this well enough: `cpp_demangle` misreads packs and lacks C++20's constraints, and
//! the others need libiberty or LLVM to be installed. The parser's methods are named after the
//! productions of the ABI's grammar.

mod expressions;
mod literals;
mod names;
mod operators;
mod print;
mod special_names;
mod templates;
mod tree;
mod types;

use crate::MAX_DEPTH;
use crate::input::Input;
use tree::{List, Node, NodeId, Precedence, Tree};

pub fn demangle(mangled: &str) -> Option<String> {
    let encoding = mangled.strip_prefix("_Z")?;
    [Dialect::Standard, Dialect::Gcc].into_iter().find_map(|dialect| {
        let mut parser = Parser::new(encoding, dialect);
        let mut root = parser.encoding()?;
        // Compilers append `.cold`, `.isra.0` and the like to their copies of a function.
        if !parser.input.0.is_empty() {
            if !parser.input.0.starts_with('.') {
                return None;
            }
            let suffix = parser.text(parser.input.0);
            root = parser.pattern("% (%)", &[root, suffix]);
        }
        print::print(&parser.tree, root).ok()
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Standard,
    /// GCC puts a whole type after `sr`, where the ABI has a list of names.
    Gcc,
}

struct Parser<'a> {
    input: Input<'a>,
    dialect: Dialect,
    tree: Tree<'a>,
    depth: usize,
    /// What `S_`, `S0_` and so on stand for.
    substitutions: Vec<NodeId>,
    /// The items of the lists that are being read.
    unfinished: Vec<NodeId>,
    /// What `T_`, `T0_` and so on stand for, by level.
    template_parameters: Vec<Vec<NodeId>>,
    /// Each [`Node::Forward`] that still lacks its target, and its parameter's index.
    forward_references: Vec<(NodeId, usize)>,
    /// How many type, non-type and template parameters have been given names.
    invented_names: [usize; 3],
    context: Context,
}

/// What the enclosing productions change about the reading of template parameters.
#[derive(Clone, Copy, Default)]
struct Context {
    /// In the type of a conversion, where template arguments belong to the operator.
    in_conversion: bool,
    allows_forward_references: bool,
    /// In a parameter's declaration, which may refer to that parameter or to later ones.
    in_declaration: bool,
    /// A constraint refers to parameters of enclosing templates, which the name does not list.
    in_constraint: bool,
    /// The level at which a parameter that was not declared is a lambda's `auto`.
    lambda_level: Option<usize>,
}

impl<'a> Parser<'a> {
    fn new(mangled: &'a str, dialect: Dialect) -> Self {
        Self {
            input: Input(mangled),
            dialect,
            tree: Tree::for_name(mangled),
            depth: 0,
            substitutions: Vec::with_capacity(32),
            unfinished: Vec::with_capacity(16),
            template_parameters: Vec::new(),
            forward_references: Vec::new(),
            invented_names: [0; 3],
            context: Context::default(),
        }
    }

    /// Every cycle of productions goes through this, which bounds the stack.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth + 1 >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads in another context, and then goes back to the present one.
    fn within<T>(&mut self, context: Context, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.context, context);
        let result = read(self);
        self.context = outer;
        result
    }

    fn text(&mut self, text: &'a str) -> NodeId {
        self.tree.add(Node::Text(text))
    }

    /// Text in which each `%` stands for the next of `parts`.
    fn pattern(&mut self, pattern: &'static str, parts: &[NodeId]) -> NodeId {
        self.operation(pattern, parts, Precedence::Primary)
    }

    /// A pattern that is an expression of some precedence.
    fn operation(&mut self, pattern: &'static str, parts: &[NodeId], binds: Precedence) -> NodeId {
        let parts = self.tree.list(parts);
        self.tree.add(Node::Pattern(pattern, parts, binds))
    }

    /// Reads one part, and puts it into a pattern.
    fn wrapped(
        &mut self,
        pattern: &'static str,
        read: fn(&mut Self) -> Option<NodeId>,
    ) -> Option<NodeId> {
        let part = read(self)?;
        Some(self.pattern(pattern, &[part]))
    }

    /// Reads items until `ends` says that there are no more.
    fn list_until(
        &mut self,
        ends: impl Fn(&mut Input<'a>) -> bool,
        mut read: impl FnMut(&mut Self) -> Option<NodeId>,
    ) -> Option<List> {
        let start = self.unfinished.len();
        while !ends(&mut self.input) {
            let item = read(self)?;
            self.unfinished.push(item);
        }
        let list = self.tree.list(&self.unfinished[start..]);
        self.unfinished.truncate(start);
        Some(list)
    }

    /// Reads items and the code that ends them.
    fn list(&mut self, end: &str, read: fn(&mut Self) -> Option<NodeId>) -> Option<NodeId> {
        let list = self.list_until(|input| input.eat(end), read)?;
        Some(self.tree.add(Node::List(list)))
    }

    /// Reads an item and the `E` that ends it.
    fn closed(&mut self, read: fn(&mut Self) -> Option<NodeId>) -> Option<NodeId> {
        let item = read(self)?;
        self.input.eat("E").then_some(item)
    }

    /// Digits that may follow the `n` of a negative number.
    fn signed_number(&mut self) -> Option<NodeId> {
        let sign = if self.input.eat("n") { "-%" } else { "%" };
        let digits = self.input.digits();
        if digits.is_empty() {
            return None;
        }
        let digits = self.text(digits);
        Some(self.pattern(sign, &[digits]))
    }

    fn digits(&mut self) -> NodeId {
        let digits = self.input.digits();
        self.text(digits)
    }
}
