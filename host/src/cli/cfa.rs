//! `xunwind cfa`.

use super::input::SearchArgs;
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::io::Write;
use std::path::PathBuf;
use xunwind_engine::api::cfa::CallFrames;
use xunwind_model::text::printable_path;

const EXAMPLES: &str = "\
Examples:
  xunwind cfa sysroot/usr/bin/app main+20
  xunwind cfa libc.so.6 0x2a1c4";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CfaArgs {
    /// An executable or a library, of any architecture
    binary: PathBuf,
    /// An address in hexadecimal as the binary states it, or SYMBOL[+OFFSET]
    #[arg(value_name = "ADDRESS")]
    place: String,
    #[command(flatten)]
    search: SearchArgs,
}

pub fn run(args: &CfaArgs) -> Result<()> {
    let frames = CallFrames::with(&args.binary, args.search.plugins()?, args.search.paths()?)?;
    let (binary, place) = (printable_path(&args.binary), args.place.trim());
    let address = match function_and_offset(&frames, place) {
        Some((starts, offset)) => {
            let all: Vec<_> = starts.iter().map(|start| format!("{start:#x}")).collect();
            ensure!(
                all.len() == 1,
                "{binary}: {place} may be any of the functions at {}",
                all.join(", ")
            );
            starts[0].checked_add(offset)
        }
        None => number(place, 16),
    };
    let address = address
        .with_context(|| format!("{binary}: {place} is neither an address nor a function"))?;
    let paragraphs = crate::outputs::cfa::paragraphs(&frames, address)?;
    ensure!(
        !paragraphs.is_empty(),
        "{binary}: no CFI covers {address:#x}, and the plugin has no rule there"
    );
    Ok(write!(std::io::stdout(), "{}", paragraphs.join("\n"))?)
}

/// Reads `SYMBOL[+OFFSET]`, and gives the start of each function of that name, and the offset.
///
/// It is tried before a bare hexadecimal address, since a function may be called `add` or `face`.
fn function_and_offset(frames: &CallFrames, place: &str) -> Option<(Vec<u64>, u64)> {
    if place.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    // The whole text is tried first, since a name such as `operator+` has a plus of its own.
    let starts = frames.addresses_of(place);
    if !starts.is_empty() {
        return Some((starts, 0));
    }
    let (name, offset) = place.rsplit_once('+')?;
    let offset = number(offset.trim(), 10)?;
    let starts = frames.addresses_of(name.trim());
    if starts.is_empty() { None } else { Some((starts, offset)) }
}

/// A number in `radix`, or in hexadecimal if it starts with `0x`.
fn number(text: &str, radix: u32) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, radix).ok(),
    }
}
