//! Interactive flame graphs, drawn by inferno.

mod lines;

use super::diff::Matcher;
use super::fold::{Folded, comm_word, word};
use super::table::{Unit, describe};
use crate::profile::{Function, Profile, Thread};
use anyhow::{Result, ensure};
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self as inferno_graph, Direction, TextTruncateDirection};
use lines::Sorted;
use rayon::prelude::*;
use std::borrow::Cow;
use std::io::Write;

/// inferno hides these endings. They also keep it from reading a name's last word as a weight.
const PLAIN: &str = "_[j]";
const KERNEL: &str = "_[k]";
const INLINED: &str = "_[i]";
const THREAD: &str = "_[w]";

const EMPTY_GRAPH: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"300\" height=\"40\">\
    <text x=\"10\" y=\"25\">There are no samples to draw.</text></svg>\n";

pub struct Options {
    pub title: String,
    /// In pixels. `None` fills the window.
    pub width: Option<usize>,
    /// Narrower frames, in percent, are not drawn.
    pub min_width: f64,
    /// Whether stacks are merged from their innermost frames.
    pub is_reversed: bool,
    /// Whether stacks hang from the top.
    pub is_inverted: bool,
}

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<()> {
    let thread_word = |thread: &Thread| format!("{}{THREAD}", comm_word(&thread.comm)).into();
    let folded = fold(profile, |function| Cow::from(&*function.name), thread_word, true);
    let legend = "orange: kernel, blue: inlined, grey: incomplete";
    draw(profile, &folded, None, format!("{}; {legend}", describe(profile)), options, out)
}

/// The new profile's frames, coloured by how their self weight changed.
pub fn write_diff(profiles: [&Profile; 2], options: &Options, out: &mut dyn Write) -> Result<()> {
    let matcher = Matcher::new(profiles);
    // Neither a program's name nor what was inlined need be the same in both builds.
    let [old, new] = profiles.map(|profile| {
        let name = |function| matcher.identity(profile, function).0;
        fold(profile, name, |_| format!("[threads]{THREAD}").into(), false)
    });
    let [was, is] = profiles.map(describe);
    let subtitle = format!("{is}, was {was}; red: more, blue: less");
    draw(profiles[1], &new, Some(&old), subtitle, options, out)
}

fn fold<'a>(
    profile: &'a Profile,
    name: impl Fn(&'a Function) -> Cow<'a, str> + Sync,
    thread_word: impl Fn(&'a Thread) -> Cow<'a, str>,
    tells_inlined: bool,
) -> Folded<'a> {
    // Each function has a name for when it is called, then one for when it is inlined.
    let mut is_used = vec![false; 2 * profile.functions.len()];
    let index = |function: u32, is_inlined| 2 * function + u32::from(is_inlined && tells_inlined);
    profile
        .per_scope(|scope, is_inlined| is_used[index(scope.function, is_inlined) as usize] = true);
    let spell = |(index, is_used): (usize, bool)| {
        let function = &profile.functions[index / 2];
        let ending = match index % 2 {
            _ if !is_used => return Cow::from(""),
            _ if profile.modules[function.module as usize].is_kernel => KERNEL,
            0 => PLAIN,
            _ => INLINED,
        };
        [&word(&name(function)), ending].concat().into()
    };
    let names = is_used.into_par_iter().enumerate().map(spell).collect();
    Folded::spelled(profile, names, index, thread_word)
}

fn draw(
    profile: &Profile,
    folded: &Folded<'_>,
    old: Option<&Folded<'_>>,
    subtitle: String,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let sorted = Sorted::new(folded, options.is_reversed);
    let old = old.map(|old| Sorted::new(old, options.is_reversed));
    let weight = sorted.weight(&sorted.all());
    let heaviest = weight.max(old.as_ref().map_or(0, |old| old.weight(&old.all())));
    ensure!(
        isize::try_from(heaviest).is_ok(),
        "the periods add up to more than a flame graph can hold"
    );
    if weight == 0 {
        return Ok(out.write_all(EMPTY_GRAPH.as_bytes())?);
    }
    let least_weight = (weight as f64 * options.min_width / 100.0).ceil() as u64;
    let mut palette = PaletteMap::default();
    let lines = sorted.lines(old.as_ref(), least_weight.max(1));
    for word in folded.words.iter().map(AsRef::as_ref).chain([""]) {
        palette.insert(word, colour(word));
    }

    let mut settings = inferno_graph::Options::default();
    settings.title.clone_from(&options.title);
    settings.subtitle = Some(subtitle);
    settings.count_name =
        if Unit::of(profile) == Unit::Nanoseconds { "ns" } else { "events" }.into();
    settings.image_width = options.width;
    settings.min_width = options.min_width;
    settings.direction =
        if options.is_inverted { Direction::Inverted } else { Direction::Straight };
    settings.text_truncate_direction = TextTruncateDirection::Right;
    settings.palette_map = Some(&mut palette);
    // A flame chart is drawn from its last line, in the order given: inferno need not sort.
    settings.flame_chart = true;
    Ok(inferno_graph::from_lines(&mut settings, lines.iter().rev().map(String::as_str), out)?)
}

/// The hue says what kind of frame it is. The shade sets neighbours apart, and is the same in
/// every graph.
fn colour(word: &str) -> Color {
    let shade = (crc32fast::hash(word.as_bytes()) % 40) as u8;
    let (r, g, b) = match word.rfind("_[").map(|start| &word[start..]) {
        Some(PLAIN) => (215 + shade, 80 + shade, 75 + shade / 2),
        Some(KERNEL) => (215 + shade, 150 + shade, 30),
        Some(INLINED) => (100 + shade, 175 + shade, 215 + shade),
        None if !word.is_empty() => (170, 170, 170),
        // A thread, or the frame under all others.
        _ => (225, 215, 170),
    };
    Color { r, g, b }
}
