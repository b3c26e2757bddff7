//! `xunwind annotate`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::{LookArgs, write_json};
use super::view_args::ViewArgs;
use super::warn;
use crate::outputs::annotate::rows::{Layout, PercentType};
use crate::outputs::annotate::{self, Annotator, TextOptions};
use crate::outputs::shorten::shorten;
use crate::outputs::table::Format;
use crate::profile::{Keep, View};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::dwarf::Detail;
use xunwind_model::text::printable_path;

const EXAMPLES: &str = "\
Examples:
  xunwind annotate                            # the hottest function
  xunwind annotate parse_line --layout source
  xunwind annotate main arm64.data --symfs sysroot --source-path ~/src/app
  xunwind annotate clear_page --vmlinux vmlinux";

const USUAL_LISTINGS: usize = 5;
const OTHER_MATCHES_NAMED: usize = 4;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct AnnotateArgs {
    /// A function's name or a part of it; of several, the hottest is shown [default: any]
    function: Option<String>,
    /// The same as FUNCTION, as perf spells it
    #[arg(short, long, value_name = "FUNCTION")]
    symbol: Option<String>,
    /// What is listed
    #[arg(long, default_value = "mixed", ignore_case = true)]
    layout: Layout,
    /// What the percentages are of
    #[arg(long, value_name = "TYPE", default_value = "local", ignore_case = true)]
    percent_type: PercentType,
    /// Also list the stretches without samples, and every copy of an inlined function
    #[arg(long)]
    all: bool,
    /// This has no effect
    #[arg(long, help_heading = "Accepted as in perf", visible_alias = "stdio2")]
    stdio: bool,
    /// [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    look: LookArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Args)]
pub struct SourceArgs {
    /// Look for source files under this folder, by the ends of their paths; may be repeated
    #[arg(long, value_name = "DIR")]
    source_path: Vec<PathBuf>,
}

impl SourceArgs {
    pub fn folders(&self) -> Result<Vec<PathBuf>> {
        for folder in &self.source_path {
            ensure!(folder.is_dir(), "--source-path: {} is not a folder", printable_path(folder));
        }
        Ok(self.source_path.clone())
    }
}

impl AnnotateArgs {
    /// The first positional argument usually names the function. It is taken as a recording instead if
    /// `--symbol` names the function, or if a recording of that name exists.
    fn function_and_input(&self) -> (Option<&String>, InputArgs) {
        let is_recording =
            |word: &String| word == "-" || (word.contains(".data") && Path::new(word).exists());
        let mut input = self.input.clone();
        match &self.function {
            Some(word) if self.symbol.is_some() || is_recording(word) => {
                input.recordings.insert(0, word.into());
                (self.symbol.as_ref(), input)
            }
            function => (function.as_ref().or(self.symbol.as_ref()), input),
        }
    }
}

pub fn run(args: &AnnotateArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let folders = args.sources.folders()?;
    let (name, input) = args.function_and_input();
    let reader = args.view.reader(&args.input.reading, Detail::Lines)?;
    let mut output = args.output.open(&input.files())?;
    let read = reader.profile_with_engines(&input.paths(), Keep::Totals)?;
    read.print_warnings();
    let view = args.view.of(&read.profile)?;
    let function = choose(&view, name)?;

    let max_listings = if args.all || format == Format::Json { usize::MAX } else { USUAL_LISTINGS };
    // Freeing the engines would take a while.
    let annotator = std::mem::ManuallyDrop::new(Annotator::new(read.engines, folders));
    let annotation = annotator.annotate(&view, function, max_listings);
    match format {
        Format::Json => write_json(&annotation, &mut output)?,
        Format::Text => {
            let options = TextOptions {
                layout: args.layout,
                percent_type: args.percent_type,
                is_whole: args.all,
                look: args.look.look(&output),
            };
            annotate::write_text(&annotation, &options, &mut output.writer)?;
        }
    }
    output.finish()?;
    for note in &annotation.notes {
        warn(note);
    }
    Ok(())
}

/// The function to annotate. Without a name, that is the one with the most self weight. With a name,
/// it is the match with the most total weight.
fn choose(view: &View, name: Option<&String>) -> Result<u32> {
    let Some(name) = name else {
        return view.hottest_real_function().context("there are no samples to annotate");
    };
    let profile = &view.profile;
    let mut functions = view.functions();
    let matches = profile.find_functions(name)?;
    functions.retain(|(function, _)| matches.binary_search(function).is_ok());
    functions.sort_by_key(|(_, totals)| Reverse(totals.total.weight));
    let ((chosen, _), others) =
        functions.split_first().with_context(|| format!("{name} has no samples to show"))?;
    if !others.is_empty() {
        let describe = |(function, _): &(u32, _)| {
            let function = &profile.functions[*function as usize];
            format!("{} in {}", shorten(&function.label(), 80), profile.module_of(function).label)
        };
        let named: Vec<_> = others.iter().take(OTHER_MATCHES_NAMED).map(describe).collect();
        let more = if others.len() > named.len() { "; …" } else { "" };
        warn(&format!("showing the hottest match; {name} also matches {}{more}", named.join("; ")));
    }
    Ok(*chosen)
}
