//! Running an FDE's instructions up to an address.

use super::{Corrupt, ExpressionFormat, Fde, SectionKind};
use gimli::constants::*;
use std::ops::Range;
use xunwind_model::wire::Cursor;
use xunwind_plugin_api::{Abi, Column, Leb128Opcode, Value};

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
    pub format: ExpressionFormat,
}

impl<'a> Row<'a> {
    pub fn rule(&self, column: Column) -> Option<RegisterRule<'a>> {
        self.registers.iter().find(|(ruled, _)| *ruled == column).map(|(_, rule)| *rule)
    }

    /// Whether the CFA is computed from this register, as that of a frame which holds scalable
    /// vectors is from their length.
    pub fn cfa_reads(&self, column: Column) -> bool {
        matches!(self.cfa, CfaRule::Expression(code) if self.format.reads(code, column))
    }

    /// The same row for a register that holds `value`, with the expressions that read it reduced
    /// to offsets where they can be.
    pub fn assuming(&self, column: Column, value: u64) -> Self {
        let fold = |code, initial| {
            if !self.format.reads(code, column) {
                return None;
            }
            self.format.fold(code, initial, Some((column, value)))
        };
        let mut row = self.clone();
        if let CfaRule::Expression(code) = self.cfa
            && let Some(cfa) = fold(code, None).filter(|cfa| cfa.base() < Value::ZERO_BASE)
            && let &[offset] = cfa.offsets()
        {
            row.cfa = CfaRule::Offset { column: cfa.base(), offset };
        }
        for (_, rule) in &mut row.registers {
            let folded = match *rule {
                RegisterRule::SavedAtExpression(code) => {
                    fold(code, Some(Value::CFA)).and_then(super::load)
                }
                RegisterRule::Expression(code) => fold(code, Some(Value::CFA)),
                _ => None,
            };
            if let Some(value) = folded {
                *rule = RegisterRule::Value(value);
            }
        }
        row
    }

    fn set(&mut self, column: Column, rule: Option<RegisterRule<'a>>) -> Result<(), Corrupt> {
        self.registers.retain(|(ruled, _)| *ruled != column);
        if let Some(rule) = rule {
            self.registers.push((column, rule));
        }
        if self.registers.len() > MAX_REGISTERS {
            return Err(Corrupt);
        }
        Ok(())
    }
}

impl<'a> Fde<'a> {
    pub fn row(
        &self,
        address: u64,
        abi: &Abi,
        leb128_opcodes: &[Leb128Opcode],
    ) -> Result<Row<'a>, Corrupt> {
        let row = Row {
            section: self.section.kind,
            // Some CIEs name the CFA's register without ever giving an offset.
            cfa: CfaRule::Offset { column: abi.sp_column, offset: 0 },
            registers: Vec::new(),
            return_column: unalias(self.cie.return_column, self.section.kind, abi),
            is_signal_frame: self.cie.is_signal_frame,
            function: self.range.clone(),
            is_blank: self.instructions.rest.iter().all(|&opcode| opcode == DW_CFA_nop.0),
            format: ExpressionFormat {
                big_endian: self.section.big_endian,
                address_size: self.section.address_size,
            },
        };
        let location = self.range.start;
        let state = State { row: row.clone(), cfa_offset: 0 };
        let mut interpreter = Interpreter {
            fde: self,
            abi,
            leb128_opcodes,
            initial: row,
            state,
            remembered: Vec::new(),
            location,
        };
        interpreter.run(self.cie.instructions, u64::MAX)?;
        interpreter.initial = interpreter.state.row.clone();
        interpreter.location = location;
        interpreter.run(self.instructions, address)?;
        Ok(interpreter.state.row)
    }
}

/// Some compilers number a register differently in `.debug_frame`.
fn unalias(column: Column, section: SectionKind, abi: &Abi) -> Column {
    let alias = abi.debug_frame_aliases.iter().find(|alias| alias.alias == column);
    alias.filter(|_| section == SectionKind::DebugFrame).map_or(column, |alias| alias.column)
}

/// What `DW_CFA_remember_state` saves.
#[derive(Clone)]
struct State<'a> {
    row: Row<'a>,
    /// The CFA's last offset from a register. It outlasts an expression, as in libgcc's unwinder:
    /// assembly goes back to a register with `DW_CFA_def_cfa_register` alone.
    cfa_offset: i64,
}

struct Interpreter<'a, 'b> {
    fde: &'b Fde<'a>,
    abi: &'b Abi,
    leb128_opcodes: &'b [Leb128Opcode],
    state: State<'a>,
    /// The row that the CIE's instructions give, which `DW_CFA_restore` goes back to.
    initial: Row<'a>,
    remembered: Vec<State<'a>>,
    location: u64,
}

impl<'a> Interpreter<'a, '_> {
    fn run(&mut self, mut code: Cursor<'a>, address: u64) -> Result<(), Corrupt> {
        while self.location <= address
            && let Some(opcode) = code.u8()
        {
            self.execute(opcode, &mut code)?;
        }
        Ok(())
    }

    fn execute(&mut self, opcode: u8, code: &mut Cursor<'a>) -> Result<(), Corrupt> {
        // Three opcodes take only the top two bits, and have an operand in the rest.
        let operand = opcode & 0x3f;
        let opcode = DwCfa(if opcode >= 0x40 { opcode & 0xc0 } else { opcode });
        #[allow(non_upper_case_globals, reason = "the specification's names")]
        match opcode {
            DW_CFA_nop => {}
            DW_CFA_GNU_args_size => _ = uleb(code)?,
            DW_CFA_advance_loc => self.advance(operand.into()),
            DW_CFA_advance_loc1 => self.advance(uint(code, 1)?),
            DW_CFA_advance_loc2 => self.advance(uint(code, 2)?),
            DW_CFA_advance_loc4 => self.advance(uint(code, 4)?),
            DW_CFA_set_loc => {
                let location = self.fde.section.pointer(code, self.fde.cie.pointer_encoding);
                self.location = location.ok_or(Corrupt)?;
            }

            DW_CFA_def_cfa => self.set_cfa(self.column(code)?, uleb(code)? as i64),
            DW_CFA_def_cfa_sf => self.set_cfa(self.column(code)?, self.scale(sleb(code)?)),
            DW_CFA_def_cfa_register => self.set_cfa(self.column(code)?, self.state.cfa_offset),
            DW_CFA_def_cfa_offset => self.set_cfa_offset(uleb(code)? as i64),
            DW_CFA_def_cfa_offset_sf => self.set_cfa_offset(self.scale(sleb(code)?)),
            DW_CFA_def_cfa_expression => self.state.row.cfa = CfaRule::Expression(block(code)?),

            DW_CFA_remember_state if self.remembered.len() < MAX_STATES => {
                self.remembered.push(self.state.clone());
            }
            DW_CFA_restore_state => self.state = self.remembered.pop().ok_or(Corrupt)?,

            DW_CFA_offset | DW_CFA_restore => {
                let column = unalias(operand.into(), self.state.row.section, self.abi);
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
        Ok(())
    }

    fn set_register(
        &mut self,
        opcode: DwCfa,
        column: Column,
        code: &mut Cursor<'a>,
    ) -> Result<(), Corrupt> {
        let saved = |factored| RegisterRule::Value(Value::at_cfa(self.scale(factored)));
        let address = |factored| RegisterRule::Value(Value::CFA.plus(self.scale(factored)));
        #[allow(non_upper_case_globals, reason = "the specification's names")]
        let rule = match opcode {
            DW_CFA_restore | DW_CFA_restore_extended => {
                return self.state.row.set(column, self.initial.rule(column));
            }
            DW_CFA_same_value => return self.state.row.set(column, None),
            DW_CFA_offset | DW_CFA_offset_extended => saved(uleb(code)? as i64),
            DW_CFA_offset_extended_sf => saved(sleb(code)?),
            DW_CFA_GNU_negative_offset_extended => saved((uleb(code)? as i64).wrapping_neg()),
            DW_CFA_val_offset => address(uleb(code)? as i64),
            DW_CFA_val_offset_sf => address(sleb(code)?),
            DW_CFA_register => RegisterRule::Value(Value::register(self.column(code)?)),
            DW_CFA_expression => RegisterRule::SavedAtExpression(block(code)?),
            DW_CFA_val_expression => RegisterRule::Expression(block(code)?),
            _ => RegisterRule::Undefined,
        };
        self.state.row.set(column, Some(rule))
    }

    fn execute_vendor(&mut self, opcode: u8, code: &mut Cursor<'a>) -> Result<(), Corrupt> {
        if let Some(skipped) = self.leb128_opcodes.iter().find(|known| known.opcode == opcode) {
            for _ in 0..skipped.operands {
                skip_leb128(code)?;
            }
            return Ok(());
        }
        let meaning = self.abi.cfi_opcodes.iter().find(|meaning| meaning.opcode == opcode);
        let meaning = meaning.ok_or(Corrupt)?;
        self.advance(uint(code, meaning.advance_size)?);
        for recovery in meaning.recoveries.iter() {
            let rule = recovery.value.map_or(RegisterRule::Undefined, RegisterRule::Value);
            self.state.row.set(recovery.column, Some(rule))?;
        }
        Ok(())
    }

    fn set_cfa(&mut self, column: Column, offset: i64) {
        self.state.cfa_offset = offset;
        self.state.row.cfa = CfaRule::Offset { column, offset };
    }

    /// An expression stays in force, and the offset waits for the next register.
    fn set_cfa_offset(&mut self, new: i64) {
        self.state.cfa_offset = new;
        if let CfaRule::Offset { offset, .. } = &mut self.state.row.cfa {
            *offset = new;
        }
    }

    fn advance(&mut self, units: u64) {
        let distance = units.saturating_mul(self.fde.cie.code_alignment);
        self.location = self.location.saturating_add(distance);
    }

    fn scale(&self, factored: i64) -> i64 {
        factored.wrapping_mul(self.fde.cie.data_alignment)
    }

    fn column(&self, code: &mut Cursor<'_>) -> Result<Column, Corrupt> {
        match Column::try_from(uleb(code)?) {
            Ok(column) if column < Value::ZERO_BASE => {
                Ok(unalias(column, self.state.row.section, self.abi))
            }
            _ => Err(Corrupt),
        }
    }
}

fn uleb(code: &mut Cursor<'_>) -> Result<u64, Corrupt> {
    code.uleb().ok_or(Corrupt)
}

fn sleb(code: &mut Cursor<'_>) -> Result<i64, Corrupt> {
    code.sleb().ok_or(Corrupt)
}

fn uint(code: &mut Cursor<'_>, size: u8) -> Result<u64, Corrupt> {
    code.uint(size).ok_or(Corrupt)
}

/// The number may be signed or not, and of any length.
fn skip_leb128(code: &mut Cursor<'_>) -> Result<(), Corrupt> {
    while code.u8().ok_or(Corrupt)? >= 0x80 {}
    Ok(())
}

fn block<'a>(code: &mut Cursor<'a>) -> Result<&'a [u8], Corrupt> {
    let size = uleb(code)?;
    code.bytes(size).ok_or(Corrupt)
}
