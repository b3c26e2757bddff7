//! `xunwind types`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::TableArgs;
use super::view_args::StackFilterArgs;
use crate::outputs::table::Format;
use crate::outputs::types::{self, Presentation, View};
use crate::types::{Charge, Selection, TypeProfile};
use anyhow::{Result, bail};
use clap::Args;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind types
  xunwind types --type node
  xunwind types --function find_account";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct TypesArgs {
    /// Show this type's layout, with each field's loads and stores
    #[arg(long = "type", visible_alias = "data-type", value_name = "NAME")]
    type_name: Option<String>,
    /// List this function's memory instructions
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// List the sampled instructions, heaviest first
    #[arg(long)]
    by_instruction: bool,
    /// JSON has one object a line [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The size of a cache line, for --type
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    cache_line: u64,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    filter: StackFilterArgs,
}

pub fn run(args: &TypesArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let reader = args.input.reading.reader(Detail::Variables)?;
    let mut output = args.output.open(&args.input.files())?;
    let selection =
        Selection { type_name: args.type_name.clone(), function: args.function.clone() };
    let imprecise = if args.by_instruction { Charge::Sampled } else { Charge::Previous };
    let mut profile = TypeProfile::new(selection, imprecise);
    for input in reader.choose(&args.input.paths())? {
        reader
            .analyse(&input, |analysis| Ok(((), profile.add(analysis, &args.filter.filter())?)))?;
    }
    if !profile.events.is_empty() && profile.events.iter().all(|event| event.accesses.is_empty()) {
        match (&args.type_name, &args.function) {
            (Some(name), Some(function)) => {
                bail!("no function named {function} touches a type named {name}")
            }
            (Some(name), _) => bail!(
                "no sample touched a type named {name}; without --type, those that were touched are listed"
            ),
            (_, Some(name)) => {
                bail!("no sampled binary has a function named {name} that touches memory")
            }
            (None, None) => {}
        }
    }
    let view = match args {
        TypesArgs { by_instruction: true, .. } => View::Instructions,
        TypesArgs { function: Some(_), .. } => View::Function,
        TypesArgs { type_name: Some(_), .. } => View::Layout { cache_line: args.cache_line },
        _ => View::Ranking,
    };
    let look = args.table.look(&output);
    let how = Presentation { format, look, max_rows: args.table.max_rows(format) };
    types::write(&profile, view, how, &mut output.writer)?;
    output.finish()
}
