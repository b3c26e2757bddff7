//! Template arguments and parameters, constraints, and the closure types that declare parameters.

use super::tree::{Node, NodeId, Tree};
use super::{Context, Input, Parser};

/// The ABI leaves out the names of a lambda's template parameters, so they are made up.
#[derive(Clone, Copy)]
enum ParameterKind {
    Type,
    NonType,
    Template,
}

/// The type of a lambda.
pub(super) struct ClosureType {
    pub signature: NodeId,
    /// Its number among the lambdas that have this signature.
    pub number: NodeId,
}

impl Parser<'_> {
    pub(super) fn template_arguments(&mut self) -> Option<NodeId> {
        self.argument_list(Self::template_argument)
    }

    /// Reads the arguments that `T_`, `T0_` and so on stand for from here on.
    pub(super) fn bind_template_arguments(&mut self) -> Option<NodeId> {
        self.template_parameters = vec![Vec::new()];
        self.argument_list(|parser| {
            let argument = parser.template_argument()?;
            let parameter = match parser.tree[argument] {
                Node::ArgumentPack(items) => parser.tree.add(Node::ParameterPack(items)),
                _ => argument,
            };
            parser.template_parameters.first_mut()?.push(parameter);
            Some(argument)
        })
    }

    fn argument_list(&mut self, read: fn(&mut Self) -> Option<NodeId>) -> Option<NodeId> {
        if !self.input.eat("I") {
            return None;
        }
        let context = Context { in_conversion: false, ..self.context };
        let arguments =
            self.within(context, |parser| parser.list_until(ends_or_is_constrained, read))?;
        self.closed(Self::requires_clause)?;
        Some(self.tree.add(Node::TemplateArguments(arguments)))
    }

    /// Adds template arguments to a name, if any follow.
    pub(super) fn with_optional_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        if self.input.peek(0) != b'I' {
            return Some(name);
        }
        let arguments = self.template_arguments()?;
        Some(self.tree.add(Node::Suffixed(name, arguments)))
    }

    pub(super) fn template_argument(&mut self) -> Option<NodeId> {
        self.nested(|parser| match parser.input.peek(0) {
            b'X' if parser.input.eat("X") => parser.closed(Self::expression),
            // GCC wrote `I` before the ABI settled on `J`.
            b'J' | b'I' => {
                parser.input.take(1)?;
                let items = parser.list_until(|input| input.eat("E"), Self::template_argument)?;
                Some(parser.tree.add(Node::ArgumentPack(items)))
            }
            b'L' => parser.literal(),
            // The declaration tells overloads apart, and is not shown.
            _ if is_at_declaration(&parser.input) => {
                let context = Context { in_declaration: true, ..parser.context };
                parser.within(context, |parser| parser.parameter_declaration("%"))?;
                parser.template_argument()
            }
            _ => parser.type_(),
        })
    }

    pub(super) fn template_parameter(&mut self) -> Option<NodeId> {
        let start = self.input.0;
        if !self.input.eat("T") {
            return None;
        }

        let level = if self.input.eat("L") { parameter_number(&mut self.input)? } else { 0 };
        let index = parameter_number(&mut self.input)?;
        if self.context.in_constraint {
            // The parameter is shown as it is mangled, without the final `_`.
            let size = start.len() - self.input.0.len() - 1;
            return Some(self.text(&start[..size]));
        }
        let known = self.template_parameters.get(level).and_then(|level| level.get(index)).copied();
        let is_own = self.context.lambda_level == Some(level);
        let comes_later = (self.context.allows_forward_references && level == 0)
            || (self.context.in_declaration && known.is_none() && !is_own);
        if comes_later {
            let reference = self.tree.add(Node::Forward(None));
            self.forward_references.push((reference, index));
            return Some(reference);
        }
        if known.is_some() || !is_own {
            return known;
        }
        // A lambda's parameter that was not declared is an `auto`.
        if self.template_parameters.len() == level {
            self.template_parameters.push(Vec::new());
        }
        Some(self.text("auto"))
    }

    /// Returns the declaration, with its name put into `name_pattern`, and the bare name.
    fn parameter_declaration(&mut self, name_pattern: &'static str) -> Option<(NodeId, NodeId)> {
        let (name, declared) = match self.input.take(2)? {
            "Ty" => (self.invent_name(ParameterKind::Type), self.text("typename")),
            "Tk" => {
                let concept = self.type_name()?;
                (self.invent_name(ParameterKind::Type), concept)
            }
            "Tn" => (self.invent_name(ParameterKind::NonType), self.type_()?),
            "Tt" => {
                let name = self.invent_name(ParameterKind::Template);
                let level = self.template_parameters.len();
                let parameters = self.nested(Self::parameter_declarations)?;
                let constraint = self.closed(Self::requires_clause)?;
                self.template_parameters.truncate(level);
                (name, self.pattern("template% typename%", &[parameters, constraint]))
            }
            "Tp" => return self.nested(|parser| parser.parameter_declaration("...%")),
            _ => return None,
        };
        let spelled = self.pattern(name_pattern, &[name]);
        Some((self.tree.add(Node::Declaration(declared, spelled)), name))
    }

    /// Declares a new level of parameters, if any follow.
    fn parameter_declarations(&mut self) -> Option<NodeId> {
        if !is_at_declaration(&self.input) {
            return Some(Tree::EMPTY);
        }
        let level = self.template_parameters.len();
        self.template_parameters.push(Vec::new());
        let declare = |parser: &mut Self| {
            let (declaration, name) = parser.parameter_declaration("%")?;
            parser.template_parameters.get_mut(level)?.push(name);
            Some(declaration)
        };
        let declarations = self.list_until(|input| !is_at_declaration(input), declare)?;
        Some(self.tree.add(Node::TemplateArguments(declarations)))
    }

    fn invent_name(&mut self, kind: ParameterKind) -> NodeId {
        let earlier = self.invented_names[kind as usize];
        self.invented_names[kind as usize] += 1;
        let number = earlier.checked_sub(1).map_or(Tree::EMPTY, |n| self.tree.add(Node::Number(n)));
        self.pattern(["$T%", "$N%", "$TT%"][kind as usize], &[number])
    }

    /// Empty if none follows.
    pub(super) fn requires_clause(&mut self) -> Option<NodeId> {
        if !self.input.eat("Q") {
            return Some(Tree::EMPTY);
        }
        let context = Context { in_constraint: true, ..self.context };
        self.within(context, |parser| parser.wrapped(" requires %", Self::expression))
    }

    pub(super) fn unnamed_type_name(&mut self) -> Option<NodeId> {
        if self.input.eat("Ul") {
            let ClosureType { signature, number } = self.closure_type()?;
            return Some(self.pattern("'lambda%'%", &[number, signature]));
        }
        if !self.input.eat("Ut") {
            return None;
        }
        let number = self.digits();
        self.input.eat("_").then(|| self.pattern("'unnamed%'", &[number]))
    }

    pub(super) fn closure_type(&mut self) -> Option<ClosureType> {
        let level = self.template_parameters.len();
        let context = Context { lambda_level: Some(level), ..self.context };
        let signature = self.within(context, |parser| {
            let template = parser.nested(Self::parameter_declarations)?;
            let template_constraint = parser.requires_clause()?;
            parser.input.eat("v");
            let parameters = parser.list_until(ends_or_is_constrained, Self::type_)?;
            let parameters = parser.tree.add(Node::List(parameters));
            let constraint = parser.closed(Self::requires_clause)?;
            Some(parser.pattern("%%(%)%", &[template, template_constraint, parameters, constraint]))
        });
        self.template_parameters.truncate(level);
        let closure = ClosureType { signature: signature?, number: self.digits() };
        self.input.eat("_").then_some(closure)
    }
}

/// A template parameter's level or index: `_` is 0, `0_` is 1, and so on.
fn parameter_number(input: &mut Input<'_>) -> Option<usize> {
    if input.eat("_") {
        return Some(0);
    }
    let number = input.number()?.checked_add(1)?;
    input.eat("_").then_some(number)
}

fn is_at_declaration(input: &Input<'_>) -> bool {
    input.peek(0) == b'T' && matches!(input.peek(1), b'y' | b'k' | b'n' | b't' | b'p')
}

fn ends_or_is_constrained(input: &mut Input<'_>) -> bool {
    matches!(input.peek(0), b'E' | b'Q')
}
