//! Expressions, which appear in `decltype`, in template arguments and in constraints.

use super::names::NameInfo;
use super::operators::{self, Operands, Operator};
use super::tree::{Node, NodeId, Precedence, Tree};
use super::{Context, Dialect, Parser};

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<NodeId> {
        self.nested(|parser| {
            let global = if parser.input.eat("gs") { parser.text("::") } else { Tree::EMPTY };
            match operators::read(&mut parser.input) {
                Some(operator) => parser.apply(&operator, global),
                None => parser.other_expression(global),
            }
        })
    }

    /// An expression, in parentheses if its precedence needs them.
    fn operand(&mut self, needs_parentheses: impl Fn(Precedence) -> bool) -> Option<NodeId> {
        let operand = self.expression()?;
        let is_loose = needs_parentheses(self.tree.precedence(operand));
        Some(if is_loose { self.pattern("(%)", &[operand]) } else { operand })
    }

    /// Reads the operands of an operator. `global` is the `::` before `new` or `delete`, or is empty.
    fn apply(&mut self, operator: &Operator, global: NodeId) -> Option<NodeId> {
        use Precedence::{Assignment, Comma, Conditional, Or, Postfix, Unary};
        let sign = self.text(operator.sign);
        let (pattern, parts, binds): (_, &[NodeId], _) = match operator.operands {
            Operands::Increment if !self.input.eat("_") => {
                ("%%", &[self.operand(|own| own > Postfix)?, sign], Postfix)
            }
            Operands::Prefix | Operands::Increment => {
                let pattern = if operator.sign == "co_await" { "% %" } else { "%%" };
                (pattern, &[sign, self.operand(|own| own >= Unary)?], Unary)
            }
            Operands::Binary(Assignment) => {
                let left = self.operand(|own| own >= Or)?;
                ("% % %", &[left, sign, self.operand(|own| own > Assignment)?], Assignment)
            }
            Operands::Binary(binds) | Operands::Member(binds) => {
                let pattern = match operator.operands {
                    Operands::Member(_) => "%%%",
                    Operands::Binary(Comma) => "%% %",
                    _ => "% % %",
                };
                let left = self.operand(|own| own > binds)?;
                (pattern, &[left, sign, self.operand(|own| own >= binds)?], binds)
            }
            Operands::Subscript => {
                ("%[%]", &[self.operand(|own| own >= Postfix)?, self.expression()?], Postfix)
            }
            Operands::Call => {
                ("%(%)", &[self.expression()?, self.list("E", Self::expression)?], Postfix)
            }
            Operands::Choice => {
                let (test, then) = (self.operand(|own| own >= Conditional)?, self.expression()?);
                ("% ? % : %", &[test, then, self.operand(|own| own > Assignment)?], Conditional)
            }
            Operands::New => {
                let (placement, created) = (self.optional_arguments("_")?, self.type_()?);
                self.input.eat("pi");
                let initializer = self.optional_arguments("E")?;
                ("%%% %%", &[global, sign, placement, created, initializer], Unary)
            }
            Operands::Delete => ("%% %", &[global, sign, self.expression()?], Unary),
            Operands::NamedCast => ("%<%>(%)", &[sign, self.type_()?, self.expression()?], Postfix),
            Operands::OfType => ("% (%)", &[sign, self.type_()?], Unary),
            Operands::OfExpression => ("% (%)", &[sign, self.expression()?], Unary),
        };
        let operation = self.operation(pattern, parts, binds);
        let closes_list = matches!(operator.sign, ">" | ">>");
        Some(if closes_list { self.tree.add(Node::Greater(operation, binds)) } else { operation })
    }

    fn optional_arguments(&mut self, end: &str) -> Option<NodeId> {
        if self.input.eat(end) {
            return Some(Tree::EMPTY);
        }
        let arguments = self.list(end, Self::expression)?;
        Some(self.pattern("(%)", &[arguments]))
    }

    fn other_expression(&mut self, global: NodeId) -> Option<NodeId> {
        let start = self.input;
        match (start.peek(0), start.peek(1)) {
            (b'L', _) => return self.literal(),
            (b'T', _) => return self.template_parameter(),
            (b'f', b'p') => return self.function_parameter(),
            (b'f', b'L') if start.peek(2).is_ascii_digit() => return self.function_parameter(),
            (b'u', _) if self.input.eat("u") => {
                let call = [self.source_name()?, self.list("E", Self::template_argument)?];
                return Some(self.operation("%(%)", &call, Precedence::Postfix));
            }
            _ => {}
        }
        match self.input.take(2)? {
            "cv" => self.conversion(),
            code @ ("fl" | "fr" | "fL" | "fR") => self.fold(code),
            "il" => self.initializer_list(Tree::EMPTY),
            "tl" => self.type_().and_then(|of_type| self.initializer_list(of_type)),
            "rq" => self.requirements(Tree::EMPTY),
            "rQ" => {
                let parameters = self.wrapped(" (%)", |parser| parser.list("_", Self::type_))?;
                self.requirements(parameters)
            }
            "sp" => self.expansion(),
            "sZ" if self.input.peek(0) == b'T' => self.wrapped("sizeof...(%)", Self::expansion),
            "sZ" => self.wrapped("sizeof... (%)", Self::function_parameter),
            "sP" => {
                self.wrapped("sizeof... (%)", |parser| parser.list("E", Self::template_argument))
            }
            "tr" => Some(self.text("throw")),
            "tw" => self.wrapped("throw %", Self::expression),
            "mc" => {
                let cast = [self.type_()?, self.expression()?];
                self.signed_number();
                self.input.eat("E").then(|| self.operation("(%)(%)", &cast, Precedence::Unary))
            }
            "so" => self.subobject(),
            "sr" => self.qualified_unresolved_name(global),
            _ => {
                self.input = start;
                let name = self.base_unresolved_name()?;
                Some(self.pattern("%%", &[global, name]))
            }
        }
    }

    fn expansion(&mut self) -> Option<NodeId> {
        let pattern = self.expression()?;
        Some(self.tree.add(Node::Expansion(pattern)))
    }

    fn conversion(&mut self) -> Option<NodeId> {
        let target = self.within(Context { in_conversion: true, ..self.context }, Self::type_)?;
        let values =
            if self.input.eat("_") { self.list("E", Self::expression) } else { self.expression() };
        Some(self.operation("(%)(%)", &[target, values?], Precedence::Cast))
    }

    fn function_parameter(&mut self) -> Option<NodeId> {
        if self.input.eat("fpT") {
            return Some(self.text("this"));
        }
        if !self.input.eat("f") {
            return None;
        }
        if self.input.eat("L") {
            self.input.number()?;
        }
        if !self.input.eat("p") {
            return None;
        }
        self.cv_qualifiers();
        let number = self.digits();
        self.input.eat("_").then(|| self.pattern("fp%", &[number]))
    }

    fn fold(&mut self, code: &str) -> Option<NodeId> {
        let sign = operators::read(&mut self.input)?.sign;
        let sign = self.text(sign);
        let initial = |parser: &mut Self| parser.operand(|own| own > Precedence::Cast);
        let (pattern, parts): (_, &[NodeId]) = match code {
            "fl" => ("(... % (%))", &[sign, self.expansion()?]),
            "fr" => ("((%) % ...)", &[self.expansion()?, sign]),
            "fL" => ("(% % ... % (%))", &[initial(self)?, sign, sign, self.expansion()?]),
            _ => ("((%) % ... % %)", &[self.expansion()?, sign, sign, initial(self)?]),
        };
        Some(self.pattern(pattern, parts))
    }

    fn subobject(&mut self) -> Option<NodeId> {
        let (of_type, object) = (self.type_()?, self.expression()?);
        let offset = self.signed_number().unwrap_or_else(|| self.text("0"));
        // The members of unions on the way, and the mark of a pointer past the end.
        self.input.take_while(|byte| matches!(byte, b'_' | b'0'..=b'9' | b'p'));
        self.input.eat("E").then(|| self.pattern("%.<% at offset %>", &[object, of_type, offset]))
    }

    fn requirements(&mut self, parameters: NodeId) -> Option<NodeId> {
        let mut all = Tree::EMPTY;
        while !self.input.eat("E") {
            let requirement = match self.input.take(1)? {
                "X" => self.expression_requirement()?,
                "T" => self.wrapped("typename %", Self::type_)?,
                "Q" => self.wrapped("requires %", Self::expression)?,
                _ => return None,
            };
            all = self.pattern("% %;", &[all, requirement]);
        }
        Some(self.pattern("requires% {% }", &[parameters, all]))
    }

    fn expression_requirement(&mut self) -> Option<NodeId> {
        let mut requirement = self.expression()?;
        if matches!(self.input.peek(0), b'N' | b'R') {
            let pattern = if self.input.eat("N") { "{%} noexcept" } else { "{%}" };
            requirement = self.pattern(pattern, &[requirement]);
        }
        if self.input.eat("R") {
            let concept = self.type_name()?;
            requirement = self.pattern("% -> %", &[requirement, concept]);
        }
        Some(requirement)
    }

    /// What follows `sr`.
    fn qualified_unresolved_name(&mut self, global: NodeId) -> Option<NodeId> {
        let (mut scope, has_levels) = if self.dialect == Dialect::Gcc {
            (self.type_()?, false)
        } else if self.input.peek(0).is_ascii_digit() {
            let first = self.simple_id()?;
            (self.pattern("%%", &[global, first]), true)
        } else {
            let has_levels = self.input.eat("N");
            let name = self.unresolved_type()?;
            (self.with_optional_arguments(name)?, has_levels)
        };
        while has_levels && !self.input.eat("E") {
            let level = self.simple_id()?;
            scope = self.tree.add(Node::Nested(scope, level));
        }
        let name = self.base_unresolved_name()?;
        Some(self.tree.add(Node::Nested(scope, name)))
    }

    fn unresolved_type(&mut self) -> Option<NodeId> {
        let new = match self.input.peek(0) {
            b'T' => self.template_parameter()?,
            b'D' => self.decltype()?,
            _ => return self.substitution(),
        };
        self.substitutions.push(new);
        Some(new)
    }

    pub(super) fn simple_id(&mut self) -> Option<NodeId> {
        let name = self.source_name()?;
        self.with_optional_arguments(name)
    }

    fn base_unresolved_name(&mut self) -> Option<NodeId> {
        let is_destructor = self.input.eat("dn");
        match (is_destructor, self.input.peek(0).is_ascii_digit()) {
            (true, true) => self.wrapped("~%", Self::simple_id),
            (true, false) => self.wrapped("~%", Self::unresolved_type),
            (false, true) => self.simple_id(),
            (false, false) => {
                self.input.eat("on");
                let name = self.operator_name(&mut NameInfo::default())?;
                self.with_optional_arguments(name)
            }
        }
    }
}
