//! The names of functions, objects and classes.

use super::tree::{Abbreviation, Node, NodeId, Tree};
use super::{Context, Input, Parser, operators};

const ABBREVIATIONS: [(&str, &Abbreviation); 6] = [
    (
        "Sa",
        &Abbreviation { usual: "std::allocator", full: "std::allocator", constructor: "allocator" },
    ),
    (
        "Sb",
        &Abbreviation {
            usual: "std::basic_string",
            full: "std::basic_string",
            constructor: "basic_string",
        },
    ),
    (
        "Ss",
        &Abbreviation {
            usual: "std::string",
            full: "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
            constructor: "basic_string",
        },
    ),
    (
        "Si",
        &Abbreviation {
            usual: "std::istream",
            full: "std::basic_istream<char, std::char_traits<char> >",
            constructor: "basic_istream",
        },
    ),
    (
        "So",
        &Abbreviation {
            usual: "std::ostream",
            full: "std::basic_ostream<char, std::char_traits<char> >",
            constructor: "basic_ostream",
        },
    ),
    (
        "Sd",
        &Abbreviation {
            usual: "std::iostream",
            full: "std::basic_iostream<char, std::char_traits<char> >",
            constructor: "basic_iostream",
        },
    ),
];

/// What a name says about the function type that follows it.
#[derive(Default)]
pub(super) struct NameInfo {
    /// Whether it is an encoding's own name, whose template arguments `T_` refers to.
    is_encoded: bool,
    is_template: bool,
    /// A constructor, a destructor or a conversion.
    has_no_result: bool,
    has_explicit_object: bool,
    qualifiers: [&'static str; 2],
}

impl Parser<'_> {
    pub(super) fn encoding(&mut self) -> Option<NodeId> {
        let outer = std::mem::take(&mut self.template_parameters);
        let encoding = self.nested(|parser| match parser.input.peek(0) {
            b'G' | b'T' => parser.special_name(),
            _ => parser.function_or_object(),
        });
        self.template_parameters = outer;
        encoding
    }

    fn function_or_object(&mut self) -> Option<NodeId> {
        let mut info = NameInfo { is_encoded: true, ..NameInfo::default() };
        let earlier_references = self.forward_references.len();
        let name = self.name(&mut info)?;
        for (reference, index) in self.forward_references.split_off(earlier_references) {
            let target = self.template_parameters.first().and_then(|level| level.get(index));
            self.tree.replace(reference, Node::Forward(target.copied()));
        }
        let ends = |input: &mut Input<'_>| matches!(input.peek(0), 0 | b'E' | b'.' | b'Q');
        if ends(&mut self.input) {
            return Some(name);
        }
        let attribute = if self.input.eat("Ua9enable_ifI") {
            self.wrapped(" [enable_if:%]", |parser| parser.list("E", Self::template_argument))?
        } else {
            Tree::EMPTY
        };
        let has_result = info.is_template && !info.has_no_result;
        let result = if has_result { Some(self.type_()?) } else { None };
        self.input.eat("v");
        let parameters = self.list_until(ends, |parser| {
            // Only the first parameter can be the explicit object.
            let is_object = std::mem::take(&mut info.has_explicit_object);
            if is_object { parser.wrapped("this %", Self::type_) } else { parser.type_() }
        })?;
        let [cv, reference] = info.qualifiers.map(|text| self.text(text));
        let constraint = self.requires_clause()?;
        let qualifiers = self.pattern("%%%%", &[cv, reference, attribute, constraint]);
        Some(self.tree.add(Node::Function { result, name: Some(name), parameters, qualifiers }))
    }

    /// A name that no function type follows.
    pub(super) fn type_name(&mut self) -> Option<NodeId> {
        self.name(&mut NameInfo::default())
    }

    fn name(&mut self, info: &mut NameInfo) -> Option<NodeId> {
        if self.input.eat("N") {
            return self.nested_name(info);
        }
        if self.input.eat("Z") {
            return self.nested(|parser| parser.local_name(info));
        }
        let (name, is_new) = self.unscoped_name(info)?;
        if self.input.peek(0) != b'I' {
            return is_new.then_some(name);
        }
        if is_new {
            self.substitutions.push(name);
        }
        self.with_arguments(name, info)
    }

    /// Also says whether it was spelled out, rather than substituted.
    pub(super) fn unscoped_name(&mut self, info: &mut NameInfo) -> Option<(NodeId, bool)> {
        let scope = self.input.eat("St").then(|| self.text("std"));
        let module = if self.input.peek(0) == b'S' { Some(self.substitution()?) } else { None };
        if let Some(name) = module.filter(|&id| !matches!(self.tree[id], Node::Module(_))) {
            return scope.is_none().then_some((name, false));
        }
        Some((self.unqualified_name(scope, module, info)?, true))
    }

    fn with_arguments(&mut self, name: NodeId, info: &mut NameInfo) -> Option<NodeId> {
        info.is_template = true;
        let arguments = if info.is_encoded {
            self.bind_template_arguments()
        } else {
            self.template_arguments()
        };
        Some(self.tree.add(Node::Suffixed(name, arguments?)))
    }

    fn nested_name(&mut self, info: &mut NameInfo) -> Option<NodeId> {
        info.has_explicit_object = self.input.eat("H");
        let cv = self.cv_qualifiers();
        info.qualifiers = [cv, self.input.one_of(&[("R", " &"), ("O", " &&")]).unwrap_or("")];
        let (mut prefix, mut module) = (None, None);
        loop {
            info.is_template = false;
            let name = match (self.input.peek(0), self.input.peek(1), prefix) {
                (b'I', _, Some(name)) => self.with_arguments(name, info)?,
                (b'T', _, None) => self.template_parameter()?,
                (b'D', b't' | b'T', None) => self.decltype()?,
                (b'S', ..) => {
                    let known =
                        if self.input.eat("St") { self.text("std") } else { self.substitution()? };
                    let is_module = matches!(self.tree[known], Node::Module(_));
                    let place = if is_module { &mut module } else { &mut prefix };
                    if place.is_some() {
                        return None;
                    }
                    *place = Some(known);
                    continue;
                }
                _ => self.unqualified_name(prefix, module.take(), info)?,
            };
            // This follows the name of a member in whose initializer a lambda stands.
            self.input.eat("M");
            if self.input.eat("E") {
                return Some(name);
            }
            self.substitutions.push(name);
            prefix = Some(name);
        }
    }

    fn local_name(&mut self, info: &mut NameInfo) -> Option<NodeId> {
        let function = self.closed(Self::encoding)?;
        let entity = if self.input.eat("s") {
            self.text("string literal")
        } else {
            // The entity lies in a default argument.
            if self.input.eat("d") {
                self.input.digits();
                if !self.input.eat("_") {
                    return None;
                }
            }
            // In a local lambda's signature, `T_` is the lambda's own parameter.
            let outer = std::mem::take(&mut self.template_parameters);
            let name = self.name(info)?;
            if !info.is_encoded {
                self.template_parameters = outer;
            }
            name
        };
        self.discriminator();
        Some(self.tree.add(Node::Nested(function, entity)))
    }

    /// Skips the number that tells apart local entities of one name, if there is one.
    fn discriminator(&mut self) {
        let mut ahead = self.input;
        let is_there = if ahead.eat("__") {
            ahead.number().is_some() && ahead.eat("_")
        } else {
            ahead.eat("_") && ahead.peek(0).is_ascii_digit() && ahead.take(1).is_some()
        };
        if is_there {
            self.input = ahead;
        }
    }

    /// Reads one or more parts of a module's name, which continue that of `outer`.
    pub(super) fn module_name(&mut self, mut outer: Option<NodeId>) -> Option<NodeId> {
        while self.input.eat("W") {
            let pattern = if self.input.eat("P") { "%:%" } else { "%.%" };
            let part = self.source_name()?;
            let name = outer.map_or(part, |outer| self.pattern(pattern, &[outer, part]));
            let module = self.tree.add(Node::Module(name));
            self.substitutions.push(module);
            outer = Some(module);
        }
        outer
    }

    fn unqualified_name(
        &mut self,
        mut scope: Option<NodeId>,
        module: Option<NodeId>,
        info: &mut NameInfo,
    ) -> Option<NodeId> {
        let module =
            if self.input.peek(0) == b'W' { Some(self.module_name(module)?) } else { module };
        let is_friend = scope.is_some() && self.input.eat("F");
        // The mark of internal linkage.
        self.input.eat("L");
        let mut name = match self.input.peek(0) {
            b'1'..=b'9' => self.source_name()?,
            b'U' => {
                if info.is_encoded {
                    self.template_parameters.clear();
                }
                self.unnamed_type_name()?
            }
            _ if self.input.eat("DC") => {
                self.wrapped("[%]", |parser| parser.list("E", Self::source_name))?
            }
            b'C' | b'D' => {
                let class = scope?;
                if let Node::Abbreviation(abbreviation) = self.tree[class] {
                    scope = Some(self.text(abbreviation.full));
                }
                self.constructor_name(class, info)?
            }
            _ => self.operator_name(info)?,
        };
        if let Some(module) = module {
            let suffix = self.pattern("@%", &[module]);
            name = self.tree.add(Node::Suffixed(name, suffix));
        }
        name = self.abi_tags(name)?;
        if is_friend {
            name = self.pattern("friend %", &[name]);
        }
        Some(scope.map_or(name, |scope| self.tree.add(Node::Nested(scope, name))))
    }

    pub(super) fn source_name(&mut self) -> Option<NodeId> {
        let name = self.input.identifier()?;
        Some(self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }))
    }

    fn abi_tags(&mut self, mut name: NodeId) -> Option<NodeId> {
        while self.input.eat("B") {
            let tag = self.wrapped("[abi:%]", Self::source_name)?;
            name = self.tree.add(Node::Suffixed(name, tag));
        }
        Some(name)
    }

    /// The ABI's `ctor-dtor-name`.
    fn constructor_name(&mut self, class: NodeId, info: &mut NameInfo) -> Option<NodeId> {
        info.has_no_result = true;
        let kind = self.input.one_of(&["CI", "C", "D"].map(|code| (code, code)))?;
        // The digit says which variant this is, such as the one for a complete object. It is not
        // shown.
        if !self.input.take(1)?.starts_with(|digit: char| digit.is_ascii_digit()) {
            return None;
        }
        // An inheriting constructor names the base class.
        if kind == "CI" {
            self.nested(|parser| parser.name(info))?;
        }
        let name = self.tree.add(Node::Constructor(class));
        Some(if kind == "D" { self.pattern("~%", &[name]) } else { name })
    }

    pub(super) fn operator_name(&mut self, info: &mut NameInfo) -> Option<NodeId> {
        if self.input.eat("cv") {
            info.has_no_result = true;
            let allows_forward_references =
                self.context.allows_forward_references || info.is_encoded;
            let context =
                Context { in_conversion: true, allows_forward_references, ..self.context };
            return self.within(context, |parser| parser.wrapped("operator %", Self::type_));
        }
        if self.input.eat("li") {
            return self.wrapped("operator\"\" %", Self::source_name);
        }
        // A vendor's operator, after the number of its operands.
        if self.input.eat("v") {
            self.input.take(1)?;
            return self.wrapped("operator %", Self::source_name);
        }
        let sign = operators::read(&mut self.input)?.sign;
        let is_word = sign.starts_with(char::is_alphabetic);
        let sign = self.text(sign);
        Some(self.pattern(if is_word { "operator %" } else { "operator%" }, &[sign]))
    }

    pub(super) fn substitution(&mut self) -> Option<NodeId> {
        if let Some(names) = self.input.one_of(&ABBREVIATIONS) {
            let name = self.tree.add(Node::Abbreviation(names));
            let has_tags = self.input.peek(0) == b'B';
            let name = self.abi_tags(name)?;
            if has_tags {
                self.substitutions.push(name);
            }
            return Some(name);
        }
        if !self.input.eat("S") {
            return None;
        }
        let index = self.sequence_number()?;
        self.substitutions.get(index).copied()
    }

    /// `_` is 0, and then come `0_` and the other numbers in base 36.
    pub(super) fn sequence_number(&mut self) -> Option<usize> {
        let digits =
            self.input.take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
        if !self.input.eat("_") {
            return None;
        }
        match digits {
            "" => Some(0),
            _ => usize::from_str_radix(digits, 36).ok()?.checked_add(1),
        }
    }
}
