//! Literals and initializer lists.

use super::Parser;
use super::tree::{NodeId, Tree};

const CONSTANTS: [(&str, &str); 4] =
    [("b0", "false"), ("b1", "true"), ("Dn0", "nullptr"), ("Dn", "nullptr")];
const INTEGERS: [(&str, &str); 6] =
    [("i", "%"), ("j", "%u"), ("l", "%l"), ("m", "%ul"), ("x", "%ll"), ("y", "%ull")];

impl Parser<'_> {
    /// The ABI's `expr-primary`.
    pub(super) fn literal(&mut self) -> Option<NodeId> {
        if !self.input.eat("L") {
            return None;
        }
        self.closed(|parser| {
            if let Some(constant) = parser.input.one_of(&CONSTANTS) {
                Some(parser.text(constant))
            } else if let Some(pattern) = parser.input.one_of(&INTEGERS) {
                parser.wrapped(pattern, Self::signed_number)
            } else if parser.input.eat("_Z") || parser.input.eat("Z") {
                parser.encoding()
            } else if parser.input.eat("Ul") {
                parser.wrapped("[]%{...}", |parser| Some(parser.closure_type()?.signature))
            } else if parser.input.peek(0) == b'A' {
                parser.wrapped("\"<%>\"", Self::type_)
            } else {
                let is_floating = matches!(parser.input.peek(0), b'f' | b'd' | b'e' | b'g');
                let cast = parser.type_()?;
                let value =
                    if is_floating { parser.float_bits() } else { parser.signed_number()? };
                Some(parser.pattern("(%)%", &[cast, value]))
            }
        })
    }

    /// The bits of a floating-point number. The name does not give their format, so they are shown
    /// in hex.
    fn float_bits(&mut self) -> NodeId {
        let bits = self.input.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let bits = self.text(bits);
        self.pattern("[%]", &[bits])
    }

    /// `of_type` is empty for a bare list.
    pub(super) fn initializer_list(&mut self, of_type: NodeId) -> Option<NodeId> {
        let items = self.list("E", Self::braced_expression)?;
        Some(self.pattern("%{%}", &[of_type, items]))
    }

    fn braced_expression(&mut self) -> Option<NodeId> {
        let mut designators = None;
        while let Some(code) = self.input.one_of(&["di", "dx", "dX"].map(|code| (code, code))) {
            let before = designators.unwrap_or(Tree::EMPTY);
            let first = if code == "di" { self.source_name() } else { self.expression() }?;
            designators = Some(match code {
                "di" => self.pattern("%.%", &[before, first]),
                "dx" => self.pattern("%[%]", &[before, first]),
                _ => {
                    let last = self.expression()?;
                    self.pattern("%[% ... %]", &[before, first, last])
                }
            });
        }
        let value = self.expression()?;
        Some(designators.map_or(value, |designators| self.pattern("% = %", &[designators, value])))
    }
}
