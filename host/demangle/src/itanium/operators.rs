//! The two-letter codes of operators.

use super::Input;
use super::tree::Precedence::{self, *};
use Operands::*;

pub struct Operator {
    pub sign: &'static str,
    pub operands: Operands,
}

/// What follows an operator's code in an expression.
#[derive(Clone, Copy)]
pub enum Operands {
    Prefix,
    /// A prefix after `_`, and else a postfix.
    Increment,
    Binary(Precedence),
    Member(Precedence),
    Subscript,
    Call,
    Choice,
    New,
    Delete,
    NamedCast,
    /// In parentheses.
    OfType,
    OfExpression,
}

pub fn read(input: &mut Input<'_>) -> Option<Operator> {
    let (sign, operands) = match input.0.get(..2)? {
        "ps" => ("+", Prefix),
        "ng" => ("-", Prefix),
        "ad" => ("&", Prefix),
        "de" => ("*", Prefix),
        "co" => ("~", Prefix),
        "nt" => ("!", Prefix),
        "aw" => ("co_await", Prefix),
        "pp" => ("++", Increment),
        "mm" => ("--", Increment),
        "ml" => ("*", Binary(Multiplicative)),
        "dv" => ("/", Binary(Multiplicative)),
        "rm" => ("%", Binary(Multiplicative)),
        "pl" => ("+", Binary(Additive)),
        "mi" => ("-", Binary(Additive)),
        "ls" => ("<<", Binary(Shift)),
        "rs" => (">>", Binary(Shift)),
        "ss" => ("<=>", Binary(ThreeWay)),
        "lt" => ("<", Binary(Relational)),
        "gt" => (">", Binary(Relational)),
        "le" => ("<=", Binary(Relational)),
        "ge" => (">=", Binary(Relational)),
        "eq" => ("==", Binary(Equality)),
        "ne" => ("!=", Binary(Equality)),
        "an" => ("&", Binary(BitAnd)),
        "eo" => ("^", Binary(BitXor)),
        "or" => ("|", Binary(BitOr)),
        "aa" => ("&&", Binary(And)),
        "oo" => ("||", Binary(Or)),
        "aS" => ("=", Binary(Assignment)),
        "pL" => ("+=", Binary(Assignment)),
        "mI" => ("-=", Binary(Assignment)),
        "mL" => ("*=", Binary(Assignment)),
        "dV" => ("/=", Binary(Assignment)),
        "rM" => ("%=", Binary(Assignment)),
        "aN" => ("&=", Binary(Assignment)),
        "oR" => ("|=", Binary(Assignment)),
        "eO" => ("^=", Binary(Assignment)),
        "lS" => ("<<=", Binary(Assignment)),
        "rS" => (">>=", Binary(Assignment)),
        "cm" => (",", Binary(Comma)),
        "dt" => (".", Member(Postfix)),
        "pt" => ("->", Member(Postfix)),
        "ds" => (".*", Member(MemberPointer)),
        "pm" => ("->*", Member(MemberPointer)),
        "ix" => ("[]", Subscript),
        "cl" | "cp" => ("()", Call),
        "qu" => ("?", Choice),
        "nw" => ("new", New),
        "na" => ("new[]", New),
        "dl" => ("delete", Delete),
        "da" => ("delete[]", Delete),
        "sc" => ("static_cast", NamedCast),
        "dc" => ("dynamic_cast", NamedCast),
        "cc" => ("const_cast", NamedCast),
        "rc" => ("reinterpret_cast", NamedCast),
        "st" => ("sizeof", OfType),
        "at" => ("alignof", OfType),
        "ti" => ("typeid", OfType),
        "sz" => ("sizeof", OfExpression),
        "az" => ("alignof", OfExpression),
        "te" => ("typeid", OfExpression),
        "nx" => ("noexcept", OfExpression),
        _ => return None,
    };
    input.take(2)?;
    Some(Operator { sign, operands })
}
