//! Running an FDE's instructions up to an address.

use super::{Corrupt, Fde, SectionKind};
use crate::wire::Cursor;
use gimli::constants::*;
use std::ops::Range;
use xunwind_plugin_api::{Abi, Column, Value};

/// Compilers nest a few states and give rules to some dozens of registers.
const MAX_STATES: usize = 64;
const MAX_REGISTERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CfaRule<'a> {
    Offset { column: Column, offset: i64 },
    Expression(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterRule<'a> {
    Undefined,
    Value(Value),
    /// The register is saved at the address that the expression gives.
    SavedAtExpression(&'a [u8]),
    Expression(&'a [u8]),
}

/// The rules at one address. A register without a rule keeps its value.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub section: SectionKind,
    pub cfa: CfaRule<'a>,
    pub registers: Vec<(Column, RegisterRule<'a>)>,
    pub return_column: Column,
    pub is_signal_frame: bool,
    /// The code that its FDE describes.
    pub function: Range<u64>,
    /// Whether that FDE has no instructions, as in a leaf or in assembly that nobody has annotated.
    pub is_blank: bool,
}

impl<'a> Row<'a> {
    pub fn rule(&self, column: Column) -> Option<RegisterRule<'a>> {
        self.registers.iter().find(|(ruled, _)| *ruled == column).map(|(_, rule)| *rule)
    }

    fn set(&mut self, column: Column, rule: Option<RegisterRule<'a>>) -> Option<()> {
        self.registers.retain(|(ruled, _)| *ruled != column);
        self.registers.extend(rule.map(|rule| (column, rule)));
        (self.registers.len() <= MAX_REGISTERS).then_some(())
    }
}

impl<'a> Fde<'a> {
    pub fn row(&self, address: u64, abi: &Abi) -> Result<Row<'a>, Corrupt> {
        let row = Row {
            section: self.section.kind,
            // Some CIEs name the CFA's register without ever giving an offset.
            cfa: CfaRule::Offset { column: abi.sp_column, offset: 0 },
            registers: Vec::new(),
            return_column: unalias(self.cie.return_column, self.section.kind, abi),
            is_signal_frame: self.cie.is_signal_frame,
            function: self.range.clone(),
            is_blank: self.instructions.rest.iter().all(|&opcode| opcode == DW_CFA_nop.0),
        };
        let location = self.range.start;
        let mut machine =
            Machine { fde: self, abi, initial: row.clone(), row, states: Vec::new(), location };
        machine.run(self.cie.instructions, u64::MAX).ok_or(Corrupt)?;
        machine.initial = machine.row.clone();
        machine.location = location;
        machine.run(self.instructions, address).ok_or(Corrupt)?;
        Ok(machine.row)
    }
}

fn unalias(column: Column, section: SectionKind, abi: &Abi) -> Column {
    let alias = abi.debug_frame_aliases.iter().find(|alias| alias.alias == column);
    alias.filter(|_| section == SectionKind::DebugFrame).map_or(column, |alias| alias.column)
}

struct Machine<'a, 'b> {
    fde: &'b Fde<'a>,
    abi: &'b Abi,
    row: Row<'a>,
    initial: Row<'a>,
    states: Vec<Row<'a>>,
    location: u64,
}

impl<'a> Machine<'a, '_> {
    fn run(&mut self, mut code: Cursor<'a>, address: u64) -> Option<()> {
        while self.location <= address
            && let Some(opcode) = code.u8()
        {
            self.execute(opcode, &mut code)?;
        }
        Some(())
    }

    fn execute(&mut self, opcode: u8, code: &mut Cursor<'a>) -> Option<()> {
        let operand = opcode & 0x3f;
        let opcode = DwCfa(if opcode >= 0x40 { opcode & 0xc0 } else { opcode });
        #[allow(non_upper_case_globals, reason = "the specification's names")]
        match opcode {
            DW_CFA_nop => {}
            DW_CFA_GNU_args_size => _ = code.uleb()?,
            DW_CFA_advance_loc => self.advance(operand.into()),
            DW_CFA_advance_loc1 => self.advance(code.uint(1)?),
            DW_CFA_advance_loc2 => self.advance(code.uint(2)?),
            DW_CFA_advance_loc4 => self.advance(code.uint(4)?),
            DW_CFA_set_loc => {
                self.location = self.fde.section.pointer(code, self.fde.cie.pointer_encoding)?;
            }

            DW_CFA_def_cfa => self.set_cfa(Some(self.column(code)?), Some(code.uleb()? as i64))?,
            DW_CFA_def_cfa_sf => {
                self.set_cfa(Some(self.column(code)?), Some(self.scale(code.sleb()?)))?;
            }
            DW_CFA_def_cfa_register => self.set_cfa(Some(self.column(code)?), None)?,
            DW_CFA_def_cfa_offset => self.set_cfa(None, Some(code.uleb()? as i64))?,
            DW_CFA_def_cfa_offset_sf => self.set_cfa(None, Some(self.scale(code.sleb()?)))?,
            DW_CFA_def_cfa_expression => self.row.cfa = CfaRule::Expression(block(code)?),

            DW_CFA_remember_state if self.states.len() < MAX_STATES => {
                self.states.push(self.row.clone());
            }
            DW_CFA_restore_state => self.row = self.states.pop()?,

            DW_CFA_offset | DW_CFA_restore => {
                let column = unalias(operand.into(), self.row.section, self.abi);
                self.set_register(opcode, column, code)?;
            }
            DW_CFA_offset_extended
            | DW_CFA_offset_extended_sf
            | DW_CFA_GNU_negative_offset_extended
            | DW_CFA_val_offset
            | DW_CFA_val_offset_sf
            | DW_CFA_restore_extended
            | DW_CFA_undefined
            | DW_CFA_same_value
            | DW_CFA_register
            | DW_CFA_expression
            | DW_CFA_val_expression => {
                let column = self.column(code)?;
                self.set_register(opcode, column, code)?;
            }
            DwCfa(vendor) => self.execute_vendor(vendor, code)?,
        }
        Some(())
    }

    fn set_register(&mut self, opcode: DwCfa, column: Column, code: &mut Cursor<'a>) -> Option<()> {
        let saved = |factored| RegisterRule::Value(Value::at_cfa(self.scale(factored)));
        let address = |factored| RegisterRule::Value(Value::CFA.plus(self.scale(factored)));
        #[allow(non_upper_case_globals, reason = "the specification's names")]
        let rule = match opcode {
            DW_CFA_restore | DW_CFA_restore_extended => {
                return self.row.set(column, self.initial.rule(column));
            }
            DW_CFA_same_value => return self.row.set(column, None),
            DW_CFA_offset | DW_CFA_offset_extended => saved(code.uleb()? as i64),
            DW_CFA_offset_extended_sf => saved(code.sleb()?),
            DW_CFA_GNU_negative_offset_extended => saved((code.uleb()? as i64).wrapping_neg()),
            DW_CFA_val_offset => address(code.uleb()? as i64),
            DW_CFA_val_offset_sf => address(code.sleb()?),
            DW_CFA_register => RegisterRule::Value(Value::register(self.column(code)?)),
            DW_CFA_expression => RegisterRule::SavedAtExpression(block(code)?),
            DW_CFA_val_expression => RegisterRule::Expression(block(code)?),
            _ => RegisterRule::Undefined,
        };
        self.row.set(column, Some(rule))
    }

    fn execute_vendor(&mut self, opcode: u8, code: &mut Cursor<'a>) -> Option<()> {
        let meaning = self.abi.cfi_opcodes.iter().find(|meaning| meaning.opcode == opcode)?;
        self.advance(code.uint(meaning.advance_size)?);
        meaning.recoveries.iter().try_for_each(|recovery| {
            let rule = recovery.value.map_or(RegisterRule::Undefined, RegisterRule::Value);
            self.row.set(recovery.column, Some(rule))
        })
    }

    /// What is not given stays, which needs a CFA that is not an expression.
    fn set_cfa(&mut self, column: Option<Column>, offset: Option<i64>) -> Option<()> {
        let (old_column, old_offset) = match self.row.cfa {
            CfaRule::Offset { column, offset } => (Some(column), Some(offset)),
            CfaRule::Expression(_) => (None, None),
        };
        self.row.cfa =
            CfaRule::Offset { column: column.or(old_column)?, offset: offset.or(old_offset)? };
        Some(())
    }

    fn advance(&mut self, units: u64) {
        let distance = units.saturating_mul(self.fde.cie.code_alignment);
        self.location = self.location.saturating_add(distance);
    }

    fn scale(&self, factored: i64) -> i64 {
        factored.wrapping_mul(self.fde.cie.data_alignment)
    }

    fn column(&self, code: &mut Cursor<'_>) -> Option<Column> {
        let column = Column::try_from(code.uleb()?).ok().filter(|&it| it < Value::ZERO_BASE)?;
        Some(unalias(column, self.row.section, self.abi))
    }
}

fn block<'a>(code: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = code.uleb()?;
    code.bytes(size)
}
