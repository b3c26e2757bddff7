//! D's names, by the D ABI, spelled as `c++filt -s dlang` spells them.

use crate::input::Input;
use crate::{MAX_DEPTH, MAX_NAME_SIZE};

#[rustfmt::skip]
const BASIC_TYPES: [(&str, &str); 27] = [
    ("v", "void"), ("b", "bool"), ("a", "char"), ("u", "wchar"), ("w", "dchar"),
    ("g", "byte"), ("h", "ubyte"), ("s", "short"), ("t", "ushort"), ("i", "int"), ("k", "uint"),
    ("l", "long"), ("m", "ulong"), ("zi", "cent"), ("zk", "ucent"),
    ("f", "float"), ("d", "double"), ("e", "real"), ("o", "ifloat"), ("p", "idouble"),
    ("j", "ireal"), ("q", "cfloat"), ("r", "cdouble"), ("c", "creal"),
    ("n", "typeof(null)"), ("Nn", "typeof(*null)"), ("B0", "Tuple!()"),
];
const MODIFIERS: [(&str, &str); 4] =
    [("x", "const"), ("y", "immutable"), ("O", "shared"), ("Ng", "inout")];
#[rustfmt::skip]
const CALLING_CONVENTIONS: [(&str, &str); 5] = [
    ("F", ""), ("U", "extern(C) "), ("W", "extern(Windows) "), ("R", "extern(C++) "),
    ("Y", "extern(Objective-C) "),
];
#[rustfmt::skip]
const ATTRIBUTES: [(&str, &str); 10] = [
    ("Na", "pure "), ("Nb", "nothrow "), ("Nc", "ref "), ("Nd", "@property "), ("Ne", "@trusted "),
    ("Nf", "@safe "), ("Ni", "@nogc "), ("Nj", "return "), ("Nl", "scope "), ("Nm", "@live "),
];
#[rustfmt::skip]
const STORAGE_CLASSES: [(&str, &str); 6] = [
    ("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy "),
];

/// The limit of [`Parser::work`].
const MAX_WORK: usize = 16 * MAX_NAME_SIZE;
/// What each production adds to [`Parser::work`], even if it makes no text.
const WORK_PER_PRODUCTION: usize = 16;

pub fn demangle(mangled: &str) -> Option<String> {
    if mangled == "_Dmain" {
        return Some("D main".into());
    }
    let mut parser = Parser { mangled, input: Input(mangled), depth: 0, work: 0 };
    let name = parser.mangled_name()?;
    let suffix = parser.input.0;
    (suffix.is_empty() || suffix.starts_with('.')).then(|| name + suffix)
}

struct Parser<'a> {
    mangled: &'a str,
    input: Input<'a>,
    depth: usize,
    /// The bytes made so far, at every level. Back references can multiply them.
    work: usize,
}

/// A function's type without its result.
struct Signature {
    convention: &'static str,
    attributes: String,
    parameters: String,
}

/// Whether a method's name is followed by `const` and the like.
#[derive(Clone, Copy, PartialEq)]
enum MethodModifiers {
    Shown,
    Hidden,
}

impl Parser<'_> {
    /// Every cycle of productions goes through this, which bounds the stack and the time.
    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        if self.depth >= MAX_DEPTH || self.work >= MAX_WORK {
            return None;
        }
        self.depth += 1;
        let text = read(self);
        self.depth -= 1;
        self.work += WORK_PER_PRODUCTION + text.as_ref().map_or(0, String::len);
        text.filter(|text| text.len() <= MAX_NAME_SIZE)
    }

    fn mangled_name(&mut self) -> Option<String> {
        if !self.input.eat("_D") {
            return None;
        }
        let name = self.qualified_name(MethodModifiers::Shown)?;
        // The compiler's own symbols have no type.
        (self.input.eat("Z") || self.type_().is_some()).then_some(name)
    }

    fn qualified_name(&mut self, method_modifiers: MethodModifiers) -> Option<String> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.is_at_symbol_name() {
            // An anonymous symbol.
            if !self.input.take_while(|&byte| byte == b'0').is_empty() {
                continue;
            }
            let mut part = self.nested(Self::symbol_name)?;
            let before = self.input;
            let is_method = self.input.eat("M");
            let modifiers = if is_method { self.modifiers() } else { String::new() };
            let after = self.input;
            match self.signature().filter(|_| !self.input.0.is_empty()) {
                Some(signature) => {
                    part += &format!("({})", signature.parameters);
                    if method_modifiers == MethodModifiers::Shown {
                        part += &modifiers;
                    }
                }
                // The method's type is a back reference.
                None if is_method && self.refers_to_function(after) => self.input = after,
                None => self.input = before,
            }
            parts.push(part);
        }
        Some(parts.join("."))
    }

    fn refers_to_function<'s>(&'s self, mut input: Input<'s>) -> bool {
        let earlier = back_reference(self.mangled, &mut input);
        earlier.is_some_and(|earlier| earlier.is_at_one_of(&CALLING_CONVENTIONS))
    }

    fn is_at_symbol_name(&self) -> bool {
        let mut ahead = self.input;
        let start = back_reference(self.mangled, &mut ahead).unwrap_or(self.input);
        start.peek(0).is_ascii_digit() || self.input.0.starts_with("__T")
    }

    fn symbol_name(&mut self) -> Option<String> {
        if let Some(mut earlier) = back_reference(self.mangled, &mut self.input) {
            return Some(special_name(earlier.identifier()?).into());
        }
        let mut ahead = self.input;
        ahead.digits();
        if ahead.eat("__T") || ahead.eat("__U") {
            self.input = ahead;
            let name = self.nested(Self::symbol_name)?;
            let mut arguments = Vec::new();
            while !self.input.eat("Z") {
                arguments.push(self.nested(Self::template_argument)?);
            }
            return Some(format!("{name}!({})", arguments.join(", ")));
        }
        let name = self.input.identifier()?;
        // `__S` and a number tell apart declarations of one name in one function, and are not shown.
        let is_discriminator =
            name.strip_prefix("__S").is_some_and(|number| number.parse::<u32>().is_ok());
        if is_discriminator {
            self.nested(Self::symbol_name)
        } else {
            Some(special_name(name).into())
        }
    }

    fn template_argument(&mut self) -> Option<String> {
        self.input.eat("H");
        match self.input.take(1)? {
            "T" => self.type_(),
            "V" => self.type_().and_then(|of_type| self.value(&of_type)),
            "S" if self.input.0.starts_with("_D") => self.mangled_name(),
            "S" => self.qualified_name(MethodModifiers::Hidden),
            "X" => Some(self.input.identifier()?.into()),
            _ => None,
        }
    }

    fn value(&mut self, of_type: &str) -> Option<String> {
        let values = |parser: &mut Self, count: usize| {
            let values = (0..count).map(|_| parser.nested(|parser| parser.value("")));
            values.collect::<Option<Vec<_>>>()
        };
        Some(match self.input.take(1)? {
            "n" => "null".into(),
            "i" => integer(self.input.digits(), of_type),
            "N" => format!("-{}", integer(self.input.digits(), of_type)),
            "e" => {
                let is_part = |byte: &u8| matches!(byte, b'0'..=b'9' | b'A'..=b'F' | b'N' | b'I');
                let mantissa = self.input.take_while(is_part);
                let sign = self.input.one_of(&[("PN", "p-"), ("P", "p")]).unwrap_or("");
                format!("0x{mantissa}{sign}{}", self.input.digits())
            }
            width @ ("a" | "w" | "d") => {
                let size = self.input.number().filter(|_| self.input.eat("_"))?;
                let bytes = (0..size).map(|_| u8::from_str_radix(self.input.take(2)?, 16).ok());
                let bytes = bytes.collect::<Option<Vec<_>>>()?;
                format!(
                    "\"{}\"{}",
                    String::from_utf8_lossy(&bytes).replace('\n', "\\n"),
                    width.trim_matches('a')
                )
            }
            "A" if is_map(of_type) => {
                let count = self.input.number()?.checked_mul(2)?;
                let pairs: Vec<_> =
                    values(self, count)?.chunks(2).map(|pair| pair.join(":")).collect();
                format!("[{}]", pairs.join(", "))
            }
            kind @ ("A" | "S") => {
                let count = self.input.number()?;
                let items = values(self, count)?.join(", ");
                if kind == "A" { format!("[{items}]") } else { format!("{of_type}({items})") }
            }
            "f" => self.mangled_name()?,
            _ => return None,
        })
    }

    fn type_(&mut self) -> Option<String> {
        self.nested(|parser| {
            if let Some(name) = parser.input.one_of(&BASIC_TYPES) {
                return Some(name.into());
            }
            if let Some(modifier) = parser.input.one_of(&MODIFIERS) {
                return Some(format!("{modifier}({})", parser.type_()?));
            }
            if parser.input.eat("Nh") {
                return Some(format!("__vector({})", parser.type_()?));
            }
            let Some(earlier) = back_reference(parser.mangled, &mut parser.input) else {
                return parser.compound_type();
            };
            let rest = std::mem::replace(&mut parser.input, earlier);
            let text = parser.type_();
            parser.input = rest;
            text
        })
    }

    fn compound_type(&mut self) -> Option<String> {
        if let Some(Signature { convention, attributes, parameters }) = self.signature() {
            return Some(format!(
                "{convention}{}({parameters}) {attributes}function",
                self.type_()?
            ));
        }
        Some(match self.input.take(1)? {
            "A" => self.type_()? + "[]",
            "G" => {
                let size = self.input.digits();
                format!("{}[{size}]", self.type_()?)
            }
            "H" => {
                let key = self.type_()?;
                format!("{}[{key}]", self.type_()?)
            }
            "P" => {
                let is_function = self.input.is_at_one_of(&CALLING_CONVENTIONS);
                self.type_()? + if is_function { "" } else { "*" }
            }
            "D" => {
                let modifiers = self.modifiers();
                format!("{}delegate{modifiers}", self.type_()?.strip_suffix("function")?)
            }
            "C" | "S" | "E" | "T" => self.qualified_name(MethodModifiers::Hidden)?,
            _ => return None,
        })
    }

    fn modifiers(&mut self) -> String {
        std::iter::from_fn(|| self.input.one_of(&MODIFIERS)).flat_map(|word| [" ", word]).collect()
    }

    fn signature(&mut self) -> Option<Signature> {
        let convention = self.input.one_of(&CALLING_CONVENTIONS)?;
        let attributes = std::iter::from_fn(|| self.input.one_of(&ATTRIBUTES)).collect();
        let mut parameters = Vec::new();
        let end = loop {
            let variadic = if parameters.is_empty() { "..." } else { ", ..." };
            if let Some(end) = self.input.one_of(&[("Z", ""), ("X", "..."), ("Y", variadic)]) {
                break end;
            }
            let storage: String =
                std::iter::from_fn(|| self.input.one_of(&STORAGE_CLASSES)).collect();
            parameters.push(storage + &self.type_()?);
        };
        Some(Signature { convention, attributes, parameters: parameters.join(", ") + end })
    }
}

/// Reads `Q` and a distance in base 26, whose last digit is in lower case. Returns the name from that
/// far back.
fn back_reference<'a>(mangled: &'a str, input: &mut Input<'a>) -> Option<Input<'a>> {
    let here = mangled.len() - input.0.len();
    let mut ahead = *input;
    if !ahead.eat("Q") {
        return None;
    }
    let leading = ahead.take_while(u8::is_ascii_uppercase);
    let last = ahead.take(1)?.bytes().find(u8::is_ascii_lowercase)?;
    let mut digits = leading.bytes().map(|digit| digit - b'A').chain([last - b'a']);
    let distance =
        digits.try_fold(0usize, |sum, digit| sum.checked_mul(26)?.checked_add(digit.into()));
    let earlier = mangled.get(here.checked_sub(distance?)?..)?;
    *input = ahead;
    Some(Input(earlier))
}

/// Whether a type is an associative array, `V[K]`, and not an array such as `T[]` or `T[4]`.
fn is_map(of_type: &str) -> bool {
    let inside = of_type.strip_suffix(']');
    inside.is_some_and(|rest| !rest.trim_end_matches(char::is_numeric).ends_with('['))
}

fn special_name(name: &str) -> &str {
    match name {
        "__ctor" => "this",
        "__dtor" => "~this",
        _ => name,
    }
}

fn integer(digits: &str, of_type: &str) -> String {
    match (of_type, digits.parse::<u8>()) {
        ("bool", _) => (digits != "0").to_string(),
        ("char", Ok(code @ b' '..=b'~')) => format!("'{}'", char::from(code)),
        ("ubyte" | "ushort" | "uint", _) => format!("{digits}u"),
        ("long", _) => format!("{digits}L"),
        ("ulong", _) => format!("{digits}uL"),
        _ => digits.into(),
    }
}
