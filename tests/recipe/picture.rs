//! `docs/viewer.svg`: two screens of the viewer on the bundled example.

use anyhow::Result;
use std::fmt::Write;
use vt100::{Cell, Color, Screen};
use xunwind_tests::product::workspace;
use xunwind_tests::{Terminal, xunwind};

const COLUMNS: u16 = 100;
/// Each screen's height, and the keys that lead to it.
const SCREENS: [(u16, &str); 2] = [(14, "j"), (19, "j j j l a j j")];
/// In pixels.
const CELL: (u16, u16) = (8, 17);
const MARGIN: u16 = 10;

pub fn make() -> Result<()> {
    let call = xunwind("view perf.data --symfs sysroot".split(' '));
    // Copied after the sources, the binary is not older than they are.
    let folder = tempfile::TempDir::new()?;
    for (from, to) in [
        ("examples/s390x/sysroot/src/wordcount.c", "sysroot/src/wordcount.c"),
        ("examples/s390x/sysroot/src/system.h", "sysroot/src/system.h"),
        ("examples/s390x/perf.data", "perf.data"),
        ("examples/s390x/sysroot/usr/bin/wordcount", "sysroot/usr/bin/wordcount"),
    ] {
        let to = folder.path().join(to);
        to.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::copy(workspace().join(from), to)?;
    }
    let mut terminal = Terminal::start(call.in_folder(&folder).command, COLUMNS, 24);
    let (mut body, mut top, width) = (String::new(), 0, COLUMNS * CELL.0 + 2 * MARGIN);
    for (rows, keys) in SCREENS {
        let (screen, height) =
            (terminal.resize(COLUMNS, rows).press(keys).screen(), rows * CELL.1 + 2 * MARGIN);
        writeln!(
            body,
            r##"<rect y="{top}" width="{width}" height="{height}" rx="8" fill="#141416"/>"##
        )?;
        writeln!(body, r#"<g transform="translate({MARGIN} {})">"#, top + MARGIN)?;
        (0..rows).try_for_each(|row| write_row(screen, row, &mut body))?;
        body += "</g>\n";
        top += height + MARGIN;
    }
    let svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {}\" width=\"{width}\" \
         font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"13.3\" fill=\"#d7d7d7\">\n\
         <title>xunwind view: a flame graph, and a function's source and instructions</title>\n{body}</svg>\n",
        top - MARGIN
    );
    Ok(std::fs::write(workspace().join("docs/viewer.svg"), svg)?)
}

/// Each word is placed by itself, so that no font can shift the columns.
fn write_row(screen: &Screen, row: u16, svg: &mut String) -> std::fmt::Result {
    let cells: Vec<(u16, &Cell)> = (0..COLUMNS)
        .filter_map(|column| Some((column * CELL.0, screen.cell(row, column)?)))
        .collect();
    let (y, height) = (row * CELL.1, CELL.1 - 1);
    for run in cells.chunk_by(|a, b| a.1.bgcolor() == b.1.bgcolor() && b.1.contents() != "▏") {
        let ((x, first), gap) = (run[0], u16::from(run[0].1.contents() == "▏"));
        if let Some(fill) = fill(first.bgcolor()) {
            let (x, width) = (x + gap, run.len() as u16 * CELL.0 - gap);
            write!(svg, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}"{fill}/>"#)?;
        }
    }
    let look =
        |cell: &Cell| (cell.fgcolor(), cell.bold(), matches!(cell.contents(), "" | " " | "▏"));
    for word in cells.chunk_by(|a, b| look(a.1) == look(b.1)) {
        let (x, (colour, is_bold, false)) = (word[0].0, look(word[0].1)) else { continue };
        let text: String = word.iter().map(|(_, cell)| cell.contents()).collect();
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        let (fill, weight) =
            (fill(colour).unwrap_or_default(), if is_bold { r#" font-weight="700""# } else { "" });
        write!(svg, r#"<text x="{x}" y="{}"{fill}{weight}>{text}</text>"#, y + CELL.1 * 3 / 4)?;
    }
    writeln!(svg)
}

/// The viewer uses only xterm's colour cube and its greys.
fn fill(colour: Color) -> Option<String> {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match colour {
        Color::Idx(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Idx(index @ 16..) => [36, 6, 1].map(|place| level((index - 16) / place % 6)),
        _ => return None,
    };
    Some(format!(r##" fill="#{red:02x}{green:02x}{blue:02x}""##))
}
