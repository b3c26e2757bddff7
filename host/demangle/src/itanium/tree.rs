//! A parsed name. Substitutions share nodes, so its text can be far longer than the tree.

use std::ops::Index;

#[derive(Clone, Copy)]
pub struct NodeId(u32);

/// Consecutive entries of [`Tree::lists`].
#[derive(Clone, Copy)]
pub struct List {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Text(&'a str),
    Number(usize),
    /// A pattern in which each `%` stands for the next of the nodes.
    Pattern(&'static str, List, Precedence),
    /// Separated by commas.
    List(List),
    /// A scope, and a name in it.
    Nested(NodeId, NodeId),
    /// A name, and what follows it but is no part of its constructor's name.
    Suffixed(NodeId, NodeId),
    Module(NodeId),
    Abbreviation(&'static Abbreviation),
    /// The constructor's name of this class.
    Constructor(NodeId),
    TemplateArguments(List),
    /// An expression with `>`, which needs parentheses among template arguments.
    Greater(NodeId, Precedence),
    /// A template argument pack as it is written.
    ArgumentPack(List),
    /// A reference to such a pack. It prints the element that the expansion around it has reached.
    ParameterPack(List),
    Expansion(NodeId),
    /// A reference to a template argument that comes later, as in a conversion operator's type.
    Forward(Option<NodeId>),
    /// A type, and its qualifiers.
    Qualified(NodeId, &'static str),
    Pointer(NodeId),
    /// A type, and `&` or `&&`.
    Reference(NodeId, &'static str),
    MemberPointer {
        class: NodeId,
        member: NodeId,
    },
    Array {
        element: NodeId,
        size: NodeId,
    },
    /// Without a name, a function's type.
    Function {
        result: Option<NodeId>,
        name: Option<NodeId>,
        parameters: List,
        qualifiers: NodeId,
    },
    /// A type, and the name that is declared to have it.
    Declaration(NodeId, NodeId),
}

/// What `Sa`, `Ss` and the like stand for.
pub struct Abbreviation {
    pub usual: &'static str,
    /// The class's name with its template arguments, as it is shown before its constructor's.
    pub full: &'static str,
    pub constructor: &'static str,
}

/// How loosely an expression binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Primary,
    Postfix,
    Unary,
    Cast,
    MemberPointer,
    Multiplicative,
    Additive,
    Shift,
    ThreeWay,
    Relational,
    Equality,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
    Conditional,
    Assignment,
    Comma,
}

pub struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    lists: Vec<NodeId>,
}

impl<'a> Tree<'a> {
    pub const EMPTY: NodeId = NodeId(0);

    pub fn for_name(mangled: &str) -> Self {
        let mut nodes = Vec::with_capacity(mangled.len() / 2);
        nodes.push(Node::Text(""));
        Self { nodes, lists: Vec::with_capacity(mangled.len() / 2) }
    }

    pub fn add(&mut self, node: Node<'a>) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub fn replace(&mut self, id: NodeId, node: Node<'a>) {
        self.nodes[id.0 as usize] = node;
    }

    pub fn list(&mut self, items: &[NodeId]) -> List {
        let start = self.lists.len() as u32;
        self.lists.extend(items);
        List { start, end: self.lists.len() as u32 }
    }

    pub fn precedence(&self, id: NodeId) -> Precedence {
        match self[id] {
            Node::Pattern(_, _, precedence) | Node::Greater(_, precedence) => precedence,
            _ => Precedence::Primary,
        }
    }
}

impl<'a> Index<NodeId> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [NodeId];

    fn index(&self, list: List) -> &[NodeId] {
        &self.lists[list.start as usize..list.end as usize]
    }
}
