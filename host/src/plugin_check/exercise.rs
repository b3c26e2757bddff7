//! Calls every hook on empty and random input, as a damaged binary or recording would.

use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;
use xunwind_engine::plugins::{HookPanic, Plugin};
use xunwind_plugin_api::{
    Abi, Code, Column, Function, Image, ImageView, RNone, ROption, RSlice, RSome, RStr, RVec,
    RawSymbol, Registers, Relocation, Rule, RuleQuery, SampledState, Section, Seed, Site, Stage,
    Value,
};

/// Shared among the ABIs, which mostly run the same code.
const ROUNDS: usize = 200;
/// For one round, which takes milliseconds.
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub fn findings(plugin: Arc<Plugin>) -> Vec<String> {
    let (sender, rounds) = mpsc::channel();
    // A hook that never returns must not take the check with it.
    thread::spawn(move || {
        let mut random = Rng::with_seed(0);
        let abis = &plugin.sheet().abis;
        for abi in abis {
            for round in 0..ROUNDS.div_ceil(abis.len()) {
                let size = if round < 2 { 0 } else { random.usize(1..512) };
                let noise = Noise::new(size, &mut random);
                let findings = ask_all(&plugin, abi, &noise, &mut random);
                if sender.send(findings).is_err() {
                    // The check has given up waiting.
                    return;
                }
            }
        }
    });
    let mut first_of_hook = BTreeMap::new();
    loop {
        match rounds.recv_timeout(TIME_LIMIT) {
            Ok(round) => {
                for (hook, finding) in round {
                    first_of_hook.entry(hook).or_insert(finding);
                }
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                first_of_hook.insert("", format!("a hook did not return within {TIME_LIMIT:?}"));
                break;
            }
        }
    }
    first_of_hook.into_values().collect()
}

/// Calls each hook, and returns the findings, each with its hook's name.
fn ask_all(
    plugin: &Plugin,
    abi: &Abi,
    noise: &Noise,
    random: &mut Rng,
) -> Vec<(&'static str, String)> {
    let mut findings = Vec::new();
    let mut note = |hook, outcome: Result<(), String>| {
        let input = if noise.bytes.is_empty() { "empty" } else { "random" };
        if let Err(finding) = outcome {
            findings.push((hook, format!("ABI {:?}, on {input} input: {finding}", abi.name)));
        }
    };
    let image = Image::new(noise);
    for layout in &abi.layouts {
        let (stack, big_endian) = (noise.bytes[..].into(), noise.big_endian);
        let sample = SampledState { layout, stack, big_endian, in_kernel: random.bool() };
        let mut seed = random_seed(random);
        let outcome = plugin.initial_registers(abi, &sample, &mut seed);
        note("initial_registers", outcome.map_err(|panic| panic.to_string()));
    }
    note("stubs", twice("stubs", || plugin.stubs(abi, &image)).map(drop));

    let inside = noise.base.wrapping_add(random.u64(..=noise.bytes.len() as u64));
    for address in [noise.base, inside, inside & !3, extreme(random)] {
        let site = Site { address, interrupted: random.bool(), mode_bit: random.bool() };
        note("decode", twice("decode", || plugin.decode(abi, &image, address)).map(drop));
        note(
            "call_before",
            twice("call_before", || plugin.call_before(abi, &image, &site)).map(drop),
        );
        // The last of each stands for a value that a later host may add.
        for stage in [Stage::BEFORE_CFI, Stage::WITHOUT_CFI, Stage::OTHER_STACK, Stage(u8::MAX)] {
            let others = [Code::MISSING_VDSO, Code::MISSING_FILE, Code::GENERATED, Code(u8::MAX)];
            for code in [Code::AT_HAND, others[random.usize(..others.len())]] {
                let query = RuleQuery { site, stage, code };
                let rules = twice("rules", || plugin.rules(abi, &image, &query));
                note("rules", rules.and_then(|rules| rules.iter().try_for_each(check_rule)));
            }
        }
    }
    findings
}

/// The host caches answers, so a question must always get the same one.
fn twice<T: PartialEq>(hook: &str, ask: impl Fn() -> Result<T, HookPanic>) -> Result<T, String> {
    let ask = || ask().map_err(|panic| panic.to_string());
    let answer = ask()?;
    if ask()? == answer {
        Ok(answer)
    } else {
        Err(format!("`{hook}` gave two answers to one question"))
    }
}

fn check_rule(rule: &Rule) -> Result<(), String> {
    if rule.cfa.base() == Value::CFA_BASE {
        return Err("`rules` gave a CFA that is computed from itself".into());
    }
    let recovered = rule.recoveries.iter().filter_map(|recovery| recovery.value.into_option());
    let guarded = rule.guards.iter().flat_map(|guard| [guard.left, guard.right]);
    let values =
        recovered.chain(guarded).chain([rule.cfa]).chain(rule.return_address.into_option());
    let mut bases = values.map(|value| value.base());
    match bases.find(|base| (Registers::COLUMNS as Column..Value::ZERO_BASE).contains(base)) {
        Some(column) => Err(format!("`rules` reads column {column}, which is never known")),
        None => Ok(()),
    }
}

/// A value near where arithmetic overflows, or any other.
fn extreme(random: &mut Rng) -> u64 {
    let edges = [0, 1 << 31, 1 << 32, 1 << 63, random.u64(..)];
    edges[random.usize(..edges.len())].wrapping_add_signed(random.i64(-16..16))
}

fn random_seed(random: &mut Rng) -> Seed {
    let mut seed = Seed { pc: extreme(random), stack_base: extreme(random), ..Seed::default() };
    for column in 0..Registers::COLUMNS as Column {
        seed.registers.set(column, random.bool().then(|| extreme(random)));
    }
    seed
}

/// A binary in which every segment, section and function is the same random bytes.
struct Noise {
    base: u64,
    bytes: Vec<u8>,
    big_endian: bool,
    has_symbols: bool,
    flags: u32,
    relocations: Vec<Relocation<'static>>,
}

impl Noise {
    fn new(size: usize, random: &mut Rng) -> Self {
        let base = [0, 0x1_0000, (1 << 32) - 256, u64::MAX - 1023][random.usize(..4)];
        let relocation = |random: &mut Rng| Relocation {
            address: extreme(random),
            kind: random.u32(..128),
            addend: extreme(random) as i64,
            symbol: b"symbol"[..].into(),
            for_plt: random.bool(),
        };
        Self {
            base,
            bytes: (0..size).map(|_| random.u8(..)).collect(),
            big_endian: random.bool(),
            has_symbols: size > 0 && random.bool(),
            flags: random.u32(..),
            relocations: (0..size % 8).map(|_| relocation(random)).collect(),
        }
    }

    fn symbolic<T>(&self, value: T) -> ROption<T> {
        if self.has_symbols { RSome(value) } else { RNone }
    }
}

impl ImageView for Noise {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        let offset = usize::try_from(address.wrapping_sub(self.base)).ok();
        offset.and_then(|offset| self.bytes.get(offset..)).unwrap_or_default().into()
    }

    fn flags(&self) -> u32 {
        self.flags
    }

    fn section<'a>(&'a self, _name: RStr<'_>) -> ROption<Section<'a>> {
        let section = Section { address: self.base, bytes: self.bytes[..].into() };
        (!self.bytes.is_empty()).then_some(section).into()
    }

    fn function_at(&self, address: u64) -> ROption<Function<'_>> {
        self.function_before(address).filter(|function| address < function.end)
    }

    fn function_before(&self, address: u64) -> ROption<Function<'_>> {
        let function = Function {
            start: self.base,
            end: self.base + self.bytes.len() as u64,
            name: b"function"[..].into(),
            mode_bit: self.flags & 1 == 1,
            other: (self.flags >> 8) as u8,
        };
        self.symbolic(function).filter(|function| function.start <= address)
    }

    fn dynamic_symbol(&self, index: u32) -> ROption<RawSymbol<'_>> {
        let symbol = RawSymbol { name: b"symbol"[..].into(), value: self.base, defined: false };
        self.symbolic(symbol).filter(|_| index < 8)
    }

    fn dynamic_value(&self, tag: u64) -> ROption<u64> {
        self.symbolic(extreme(&mut Rng::with_seed(tag ^ u64::from(self.flags))))
    }

    fn relocations(&self) -> RVec<Relocation<'_>> {
        self.relocations.iter().copied().collect()
    }
}
