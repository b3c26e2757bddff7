//! Types.

use super::names::NameInfo;
use super::tree::{Node, NodeId, Tree};
use super::{Input, Parser};

#[rustfmt::skip]
const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"), ("i", "int"), ("b", "bool"), ("w", "wchar_t"),
    ("c", "char"), ("a", "signed char"), ("h", "unsigned char"),
    ("s", "short"), ("t", "unsigned short"), ("j", "unsigned int"),
    ("l", "long"), ("m", "unsigned long"), ("x", "long long"), ("y", "unsigned long long"),
    ("n", "__int128"), ("o", "unsigned __int128"),
    ("f", "float"), ("d", "double"), ("e", "long double"), ("g", "__float128"), ("z", "..."),
    ("Dd", "decimal64"), ("De", "decimal128"), ("Df", "decimal32"),
    ("Dh", "half"), ("DF16b", "std::bfloat16_t"),
    ("Di", "char32_t"), ("Ds", "char16_t"), ("Du", "char8_t"),
    ("Da", "auto"), ("Dc", "decltype(auto)"), ("Dn", "std::nullptr_t"),
];

const CV_QUALIFIERS: [(&str, &str); 7] = [
    ("rVK", " const volatile restrict"),
    ("rV", " volatile restrict"),
    ("rK", " const restrict"),
    ("r", " restrict"),
    ("VK", " const volatile"),
    ("V", " volatile"),
    ("K", " const"),
];

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<NodeId> {
        if let Some(name) = self.input.one_of(&BUILT_IN) {
            return Some(self.text(name));
        }
        let (id, is_substitutable) = self.nested(|parser| match parser.input.0.get(..2)? {
            "DF" | "DB" | "DU" => Some((parser.sized_type()?, false)),
            code if code.starts_with('S') && code != "St" => parser.substituted_type(),
            _ => Some((parser.compound_type()?, true)),
        })?;
        if is_substitutable {
            self.substitutions.push(id);
        }
        Some(id)
    }

    fn compound_type(&mut self) -> Option<NodeId> {
        let mut unqualified = self.input;
        unqualified.one_of(&CV_QUALIFIERS);
        if let (b'F', _) | (b'D', b'o' | b'O' | b'w' | b'x') =
            (unqualified.peek(0), unqualified.peek(1))
        {
            return self.function_type();
        }
        let start = self.input;
        let node = match (self.input.take(1)?, self.input.peek(0)) {
            ("P", _) => Node::Pointer(self.type_()?),
            ("R", _) => Node::Reference(self.type_()?, "&"),
            ("O", _) => Node::Reference(self.type_()?, "&&"),
            ("M", _) => Node::MemberPointer { class: self.type_()?, member: self.type_()? },
            ("A", _) => Node::Array { size: self.dimension()?, element: self.type_()? },
            ("C", _) => return self.wrapped("% complex", Self::type_),
            ("G", _) => return self.wrapped("% imaginary", Self::type_),
            ("D", _) if self.input.eat("p") => Node::Expansion(self.type_()?),
            ("D", _) if self.input.eat("k") => return self.wrapped("% auto", Self::type_name),
            ("D", _) if self.input.eat("K") => {
                return self.wrapped("% decltype(auto)", Self::type_name);
            }
            ("D", _) if self.input.eat("v") => {
                let size = self.dimension()?;
                let element = if self.input.eat("p") { self.text("pixel") } else { self.type_()? };
                return Some(self.pattern("% vector[%]", &[element, size]));
            }
            ("u", _) => return self.vendor_type(),
            (first, second) => {
                self.input = start;
                return match (first, second) {
                    ("r" | "V" | "K", _) | ("U", b'1'..=b'9') => self.qualified_type(),
                    ("D", _) => self.decltype(),
                    ("T", b's' | b'u' | b'e') => {
                        let keywords = [("Ts", "struct %"), ("Tu", "union %"), ("Te", "enum %")];
                        let pattern = self.input.one_of(&keywords)?;
                        self.wrapped(pattern, Self::type_name)
                    }
                    ("T", _) => {
                        let parameter = self.template_parameter()?;
                        if self.is_at_arguments() {
                            self.substitutions.push(parameter);
                        }
                        self.with_own_arguments(parameter)
                    }
                    _ => self.type_name(),
                };
            }
        };
        Some(self.tree.add(node))
    }

    /// Also says whether the type is a new one.
    fn substituted_type(&mut self) -> Option<(NodeId, bool)> {
        let (name, is_new) = self.unscoped_name(&mut NameInfo::default())?;
        let has_arguments = self.is_at_arguments();
        if is_new && has_arguments {
            self.substitutions.push(name);
        }
        Some((self.with_own_arguments(name)?, is_new || has_arguments))
    }

    fn is_at_arguments(&self) -> bool {
        self.input.peek(0) == b'I' && !self.context.in_conversion
    }

    fn with_own_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        if self.is_at_arguments() { self.with_optional_arguments(name) } else { Some(name) }
    }

    pub(super) fn cv_qualifiers(&mut self) -> &'static str {
        self.input.one_of(&CV_QUALIFIERS).unwrap_or("")
    }

    /// All the qualifiers together make one substitution.
    fn qualified_type(&mut self) -> Option<NodeId> {
        if self.input.peek(1).is_ascii_digit() && self.input.eat("U") {
            let qualifier = self.simple_id()?;
            let inner = self.nested(Self::qualified_type)?;
            return Some(self.pattern("% %", &[inner, qualifier]));
        }
        let qualifiers = self.cv_qualifiers();
        let inner = self.type_()?;
        Some(self.tree.add(Node::Qualified(inner, qualifiers)))
    }

    fn vendor_type(&mut self) -> Option<NodeId> {
        let name = self.source_name()?;
        if !self.input.eat("I") {
            return Some(name);
        }
        let arguments = self.list("E", Self::template_argument)?;
        Some(self.pattern("%(%)", &[name, arguments]))
    }

    fn sized_type(&mut self) -> Option<NodeId> {
        if self.input.eat("DF") {
            let size = self.digits();
            let pattern = self.input.one_of(&[("_", "_Float%"), ("x", "_Float%x")])?;
            return Some(self.pattern(pattern, &[size]));
        }
        let pattern = self.input.one_of(&[("DB", "_BitInt(%)"), ("DU", "unsigned _BitInt(%)")])?;
        self.wrapped(pattern, Self::dimension)
    }

    /// A number, an expression or nothing, and then `_`.
    fn dimension(&mut self) -> Option<NodeId> {
        let size = match self.input.peek(0) {
            b'0'..=b'9' | b'_' => self.digits(),
            _ => self.expression()?,
        };
        self.input.eat("_").then_some(size)
    }

    pub(super) fn decltype(&mut self) -> Option<NodeId> {
        if !self.input.eat("Dt") && !self.input.eat("DT") {
            return None;
        }
        self.closed(|parser| parser.wrapped("decltype(%)", Self::expression))
    }

    fn function_type(&mut self) -> Option<NodeId> {
        let cv = self.cv_qualifiers();
        let exceptions = if self.input.eat("Do") {
            self.text(" noexcept")
        } else if self.input.eat("DO") {
            self.closed(|parser| parser.wrapped(" noexcept(%)", Self::expression))?
        } else if self.input.eat("Dw") {
            self.wrapped(" throw(%)", |parser| parser.list("E", Self::type_))?
        } else {
            Tree::EMPTY
        };
        // Neither `transaction_safe` nor `extern "C"` is shown.
        self.input.eat("Dx");
        if !self.input.eat("F") {
            return None;
        }
        self.input.eat("Y");
        let result = Some(self.type_()?);
        self.input.eat("v");
        const ENDS: [(&str, &str); 3] = [("E", ""), ("RE", " &"), ("OE", " &&")];
        let ends = |input: &mut Input<'_>| input.is_at_one_of(&ENDS);
        let parameters = self.list_until(ends, Self::type_)?;
        let [cv, reference] = [cv, self.input.one_of(&ENDS)?].map(|text| self.text(text));
        let qualifiers = self.pattern("%%%", &[cv, reference, exceptions]);
        Some(self.tree.add(Node::Function { result, name: None, parameters, qualifiers }))
    }
}
