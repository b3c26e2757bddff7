//! The example plugin, with the fault that the variable `FAULT` names.

use crate::*;
use xunwind_plugin_api::{SampledState, Seed};

struct Faulty;

fn has(fault: &str) -> bool {
    std::env::var("FAULT").is_ok_and(|chosen| chosen == fault)
}

impl Architecture for Faulty {
    fn sheet() -> Sheet {
        assert!(!has("sheet panics"), "no sheet\ntoday");
        let mut sheet = M68k::sheet();
        let layout = &mut sheet.abis[0].layouts[0];
        if has("wild sheet") {
            layout.sp_slot = 200;
        }
        if has("inconsistent sheet") {
            layout.full_mask = 0x7_ffff;
            layout.minimal_mask = 0xfc;
            layout.registers[1].column = RSome(0);
        }
        let abi = &mut sheet.abis[0];
        if has("wrong return column") {
            abi.layouts[0].registers[17].column = RSome(25);
            abi.return_column = 25;
        }
        if has("wrong register size") {
            abi.register_size = 8;
        }
        sheet
    }

    fn facts(abi: &Abi) -> Facts {
        let mut facts = M68k::facts(abi);
        facts.stack_grows_up = has("wrong direction");
        let layout = &mut facts.core_layouts[0];
        if has("wrong core layout") {
            layout.registers.swap(12, 13);
            (layout.registers[12].column, layout.registers[13].column) = (13, 14);
        }
        if has("inconsistent core layout") {
            layout.registers_size = 60;
            layout.registers.pop();
        }
        if has("wrong return column") || has("wrong register size") || has("no core layout") {
            facts.core_layouts.clear();
        }
        facts
    }

    fn initial_registers(_: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
        assert!(!has("seed panics") || sample.stack.len() < 400, "too deep");
        if has("wild seed") {
            seed.stack_base = u64::MAX;
            seed.registers.set(SP, Some(u64::MAX));
        }
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let function = image.function_at(query.site.inside());
        assert!(!has("rules panic") || function.unwrap().name != b"many_saves"[..], "unlucky");
        if !has("wild rules") {
            return M68k::rules(abi, image, query);
        }
        let (far, sp) = (Value::constant(i64::MAX).load().plus(i64::MIN), Value::register(SP));
        let wild = [
            Rule::new(Evidence::ANALYSIS, Value::CFA, Value::CFA),
            Rule::new(Evidence(200), Value::register(60_000), far).recover(60_000, far),
            Rule::new(Evidence::STUB, sp.plus(i64::MAX), Value::at_cfa(i64::MAX)),
            Rule::new(Evidence::STUB, sp.plus(-64), Value::constant(-1)),
        ];
        let first = wild[(query.site.address / 2 % 4) as usize].clone();
        [first].into_iter().chain(M68k::rules(abi, image, query)).collect()
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        assert!(!has("stubs panic"));
        let backwards = Stub { start: u64::MAX, end: 0, name: "".into() };
        M68k::stubs(abi, image).into_iter().chain([backwards]).collect()
    }
}

export_plugin!("m68k", Faulty);
