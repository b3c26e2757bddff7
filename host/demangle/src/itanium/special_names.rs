//! The names of thunks, virtual tables and other things that the compiler makes.

use super::Parser;
use super::tree::NodeId;

const OF_TYPES: [(&str, &str); 4] = [
    ("TV", "vtable for %"),
    ("TT", "VTT for %"),
    ("TI", "typeinfo for %"),
    ("TS", "typeinfo name for %"),
];
const OF_OBJECTS: [(&str, &str); 3] = [
    ("TW", "thread-local wrapper routine for %"),
    ("TH", "thread-local initialization routine for %"),
    ("GV", "guard variable for %"),
];
const OF_FUNCTIONS: [(&str, &str); 2] =
    [("GTt", "transaction clone for %"), ("GTn", "non-transaction clone for %")];

impl Parser<'_> {
    pub(super) fn special_name(&mut self) -> Option<NodeId> {
        if let Some(pattern) = self.input.one_of(&OF_TYPES) {
            self.wrapped(pattern, Self::type_)
        } else if let Some(pattern) = self.input.one_of(&OF_OBJECTS) {
            self.wrapped(pattern, Self::type_name)
        } else if let Some(pattern) = self.input.one_of(&OF_FUNCTIONS) {
            self.wrapped(pattern, Self::encoding)
        } else if self.input.eat("TA") {
            self.wrapped("template parameter object for %", Self::template_argument)
        } else if self.input.eat("TC") {
            let derived = self.type_()?;
            if !self.skip_offset() {
                return None;
            }
            let base = self.type_()?;
            Some(self.pattern("construction vtable for %-in-%", &[base, derived]))
        } else if self.input.eat("GR") {
            let name = self.wrapped("reference temporary for %", Self::type_name);
            self.sequence_number();
            name
        } else if self.input.eat("GI") {
            self.wrapped("initializer for module %", |parser| parser.module_name(None))
        } else if self.input.eat("Tc") {
            self.call_offset()?;
            self.call_offset()?;
            self.wrapped("covariant return thunk to %", Self::encoding)
        } else {
            if !self.input.eat("T") {
                return None;
            }
            let pattern = self.call_offset()?;
            self.wrapped(pattern, Self::encoding)
        }
    }

    /// Returns the pattern of a thunk that makes this adjustment.
    fn call_offset(&mut self) -> Option<&'static str> {
        if self.input.eat("h") {
            return self.skip_offset().then_some("non-virtual thunk to %");
        }
        let is_virtual = self.input.eat("v") && self.skip_offset() && self.skip_offset();
        is_virtual.then_some("virtual thunk to %")
    }

    /// Skips a number and the `_` that ends it. False if they are not there.
    fn skip_offset(&mut self) -> bool {
        self.signed_number().is_some() && self.input.eat("_")
    }
}
