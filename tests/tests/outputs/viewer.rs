//! `view`, on the screen of a pseudo-terminal.

use crate::annotate::Kernel;
use crate::{Saved, Scene};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use vt100::{Color, MouseProtocolMode};
use xunwind_tests::{Run, Terminal, skip};

fn saved() -> Saved {
    let mut scene = Scene::new();
    scene.repeat("main;parse;lex", 8).repeat("main;parse;alloc", 2).repeat("main;render;alloc", 4);
    scene.repeat("main;render", 1).add(2, "worker;compress", 5000).save()
}

fn open(call: Run) -> Terminal {
    Terminal::start(call.command, 80, 24)
}

/// The line that names what is selected.
fn selected(terminal: &Terminal) -> String {
    terminal.rows()[22].split_whitespace().next().unwrap_or_default().into()
}

#[track_caller]
fn assert_restored(terminal: &Terminal) {
    let screen = terminal.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor());
    assert_eq!(screen.mouse_protocol_mode(), MouseProtocolMode::None);
    let modes = Command::new("stty")
        .arg("-a")
        .stdin(std::os::fd::AsFd::as_fd(terminal.pty()).try_clone_to_owned().unwrap())
        .output();
    let modes = String::from_utf8(modes.unwrap().stdout).unwrap();
    assert!(modes.contains(" icanon") && modes.contains(" echo "), "{modes}");
}

#[test]
fn the_flame_graph_zooms_searches_and_inverts() {
    let saved = saved();
    let mut terminal = open(saved.call("view"));
    assert_eq!(
        terminal.rows()[1..6],
        [
            " 1 Flame 2 Functions 3 Top-down 4 Bottom-up 5 Annotate 6 Timeline 7 Doctor",
            "▏all                                                                       100%",
            "▏main                                                   75% ▏worker         25%",
            "▏parse                              50% ▏render         25% ▏compress       25%",
            "▏lex                        40% ▏alloc  ▏alloc      20%",
        ]
    );
    assert_eq!(selected(terminal.press("j l")), "render");
    terminal.press("Enter").lacks("parse").shows("Esc zoom out").press("Esc").shows("parse");
    terminal.press("/ALLOC Enter").shows("no function matches");
    terminal.press("/alloc Enter").shows("1 function matches, with 30.0% of the weight");
    terminal
        .press("n")
        .shows("total 20.0%")
        .press("n")
        .shows("total 10.0%")
        .press("N")
        .shows("total 20.0%");
    terminal.press("c i").shows("with their callers").lacks("lex");
    assert_eq!(["▏alloc", "▏render"].map(|name| terminal.find(name)), [(4, 0), (5, 0)]);
}

#[test]
fn functions_have_their_callers_and_callees_and_trees_expand() {
    let saved = saved();
    let mut terminal = open(saved.call("view"));
    assert_eq!(selected(terminal.press("2")), "lex");
    terminal.press("j").shows("20.0%  render").shows("10.0%  parse");
    assert_eq!(selected(terminal.press("l j")), "parse");
    terminal.press("Enter").shows("50.0%  main").shows("40.0%  lex");
    assert_eq!(selected(terminal.press("Esc s")), "main");
    terminal.press("/comp Enter").lacks("lex").press("Esc").shows("lex");

    terminal.press("3").shows("├─▾ parse").shows("│ └─· alloc").press("C").lacks("parse");
    assert_eq!(selected(terminal.press("H")), "lex");
    terminal.press("4").lacks("main").press("j E").shows("├─▾ render").shows("│ · main");
}

#[test]
fn filters_apply_to_every_screen_and_can_be_undone() {
    let saved = saved();
    let mut terminal = open(saved.call("view --ignore compress"));
    terminal.shows(" ignore compress").shows("(75.0% of all)").lacks("worker");
    terminal.press("2 X Enter").shows(" hide ^lex$").shows("53.3%  66.7%");
    terminal.press("Frender Enter 1").lacks("parse").press("u").shows("parse").lacks("▏lex");
    terminal.press("S( Enter").shows("not a regular expression: unclosed group");
    terminal.press("Fnothing Enter").shows("No samples pass the filters");
    terminal.press("r").shows("▏lex").shows("▏worker");

    let saved = Scene::new().repeat("main;a;a;a;leaf", 1).save();
    let mut terminal = open(saved.call("view"));
    assert_eq!(terminal.text().matches("▏a ").count(), 3);
    assert_eq!(terminal.press("R").text().matches("▏a ").count(), 1);
}

#[test]
fn in_a_large_profile_a_key_is_answered_before_its_screen_is_worked_out() {
    let mut scene = Scene::new();
    for number in 0..50_000 {
        let [a, b, c] = [number % 40, number / 40 % 40, number / 1600];
        scene.add(1, format!("main;f{a};f{b};f{c};leaf"), 1000);
    }
    let saved = scene.save();
    let mut terminal = open(saved.call("view"));
    terminal.press("4").shows("drawing…").wait_for("▸ leaf");
    terminal.press("a").shows("drawing…").wait_for("not in the recording");
    terminal.press("Esc X Enter").shows(" hide ^leaf$").shows("drawing…");
    terminal.wait_for("▸ f0").lacks("▸ leaf");
}

#[test]
fn the_timeline_selects_a_thread_or_a_range_by_keys_or_mouse() {
    let saved = saved();
    let mut terminal = open(saved.call("view"));
    terminal.press("t j Enter").shows(" thread worker 2").shows("in 1 sample").lacks("lex");
    terminal.press("t").shows("in 16 samples");
    terminal.press("v lllllllll Enter").shows("in 3 samples").lacks("alloc").press("u");
    let row = terminal.find("worker").0;
    terminal.drag(row, 58, 79).shows("in 6 samples").click("Flame").lacks("parse");
    assert_eq!(selected(terminal.click("render")), "render");
    terminal.click("render").lacks("compress");
}

#[test]
fn tab_chooses_the_event_and_waits_are_on_the_timeline() {
    let saved = crate::wall_time::saved(crate::wall_time::SWITCH);
    let mut terminal = open(saved.call("view"));
    terminal.shows("wall: 13.00 s").shows("without 1 idle thread");
    terminal.press(">").shows("10.00 s waiting in sleep").shows("wall: 10.00 s").shows("!───");
    terminal.press("> <").shows("stall 1").press("r T").shows("wall: 17.00 s").shows("preempted");
    terminal.press("Tab").shows("1.000 s in 1 sample").lacks("sleep");
    assert_eq!(selected(terminal.press("Tab Tab 2").shows("waiting: 14.00 s")), "sleep");
}

#[test]
fn annotate_follows_branches_and_comes_back() {
    let Some(kernel) = Kernel::new() else { return };
    let mut terminal = Terminal::start(kernel.0.xunwind("view -k vmlinux").command, 100, 60);
    terminal
        .press("2 /^walk Enter Enter")
        .shows("for (; node; node = node->next)")
        .shows("# struct node.key");
    terminal.press("Enter").shows("return sum * 7").press("Esc").shows("<finish>");
    terminal
        .press("s")
        .shows("12      return finish(sum) + 1;")
        .lacks("# struct")
        .press("s")
        .lacks("for (;");
    terminal.press("/↑ Enter").shows("╭▶").shows("╰─").press("Esc").shows("Callers");
}

#[test]
fn a_diff_ranks_and_colours_the_cause() {
    let recording = |copies| {
        Scene::new()
            .repeat("main;parse", 200)
            .repeat("main;render;copy", copies)
            .recording
            .to_file()
    };
    let saved = Saved::new(&recording(300));
    std::fs::write(saved.path("old.data"), recording(100)).unwrap();
    let mut terminal = open(saved.call("view --diff old.data"));
    let colour_of = |terminal: &Terminal, name| {
        let (row, column) = terminal.find(name);
        terminal.screen().cell(row, column).unwrap().bgcolor()
    };
    let colours =
        ["copy", "parse"].map(|name| colour_of(terminal.shows("old.data → perf.data"), name));
    assert_eq!(colours, [Color::Idx(203), Color::Idx(254)]);
    assert_eq!(selected(terminal.press("2").shows("+200.0%").shows("noise")), "copy");
    terminal.press("x").shows("perf.data → old.data").shows("-66.7%");
}

#[test]
fn doctor_and_the_help_fit_the_screen() {
    let (saved, _) = Saved::of_program("s390x");
    let mut terminal = open(saved.call("view"));
    terminal.shows("are incomplete").press("7").wait_for("[dump-exhausted]");
    terminal
        .press("?")
        .shows("collapse recursion")
        .shows("help; quit")
        .press("q")
        .lacks("collapse recursion");
    assert!(terminal.press("q").wait().success());
    assert_restored(&terminal);
}

#[test]
fn no_key_or_size_breaks_it_and_names_stay_text() {
    const KEYS: &str = "1234567jjjkhlfbgG[]nN#aci+ECsHpvoRdturzx?\r\r\t";
    let mut hostile = Scene::new();
    hostile
        .add(1, &b"main;\x1b[2J\x1b]0;title\x07\xff;\xe6\xbc\xa2\xe5\xad\x97"[..], u64::MAX)
        .add(2, "zero", 0);
    let mut random = fastrand::Rng::with_seed(15);
    for saved in [Saved::of_program("x86_64").0, hostile.save(), Scene::new().save()] {
        let (mut terminal, mut size) = (open(saved.call("view --diff perf.data")), (80, 24));
        for round in 0..24 {
            if round == 8 {
                (terminal, size) = (open(saved.call("view")), (80, 24));
            }
            let next = (
                random.choice([2, 3, 12, 45, 80, 170]).unwrap(),
                random.choice([2, 5, 9, 24, 50]).unwrap(),
            );
            if std::mem::replace(&mut size, next) != next {
                terminal.resize(size.0, size.1);
            }
            for _ in 0..12 {
                terminal
                    .send(&random.choice(KEYS.chars().collect::<Vec<_>>()).unwrap().to_string());
            }
            terminal.drag(random.u16(..size.1), random.u16(..size.0), random.u16(..size.0));
            assert!(terminal.screen().alternate_screen(), "{}", terminal.text());
        }
    }
    open(hostile.save().call("view")).shows("\\u{1b}[2J\\u{1b}]0").shows("漢字");
}

#[test]
fn without_colour_the_selection_still_shows() {
    let saved = saved();
    let mut terminal = open(saved.call("view").env("NO_COLOR", "1"));
    for tab in ["1", "2", "3", "6"] {
        let screen = terminal.press(tab).screen();
        let mut cells =
            (0..24).flat_map(|row| (0..80).filter_map(move |column| screen.cell(row, column)));
        assert!(
            cells.all(|cell| (cell.fgcolor(), cell.bgcolor()) == (Color::Default, Color::Default))
        );
    }
    let is_inverse = |terminal: &Terminal, name| {
        let (row, column) = terminal.find(name);
        terminal.screen().cell(row, column).unwrap().inverse()
    };
    assert_eq!(["main", "parse"].map(|name| is_inverse(terminal.press("1"), name)), [false, true]);
    assert_eq!(["lex", "alloc"].map(|name| is_inverse(terminal.press("2"), name)), [true, false]);
}

#[test]
fn signals_and_ctrl_z_give_the_terminal_back() {
    let saved = saved();
    let signal = |terminal: &Terminal, name: &str| {
        let kill = format!("kill -{name} {}", terminal.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    for (name, number) in [("TERM", 15), ("HUP", 1), ("INT", 2)] {
        let mut terminal = open(saved.call("view"));
        signal(&terminal, name);
        assert_eq!(terminal.wait().signal(), Some(number));
        assert_restored(&terminal);
    }
    let mut terminal = open(saved.call("view"));
    terminal.suspend();
    while !std::fs::read_to_string(format!("/proc/{}/stat", terminal.pid()))
        .unwrap()
        .contains(") T ")
    {
        std::thread::yield_now();
    }
    assert_restored(&terminal);
    signal(&terminal, "CONT");
    assert!(terminal.wait_for("▏parse").send("\x03").wait().success());

    let refusal = saved.call("view").exits_with(1).stderr;
    assert!(refusal.contains("needs a terminal"), "{refusal}");
    let mut terminal = open(saved.call("view absent.data"));
    assert_eq!(terminal.shows("absent.data").wait().code(), Some(1));
}

/// Says why if it cannot.
pub fn can_record(saved: &Saved) -> bool {
    let trial = saved.call("record -o /dev/null /bin/true").run();
    let is_refused = trial.stderr.contains("cannot record anything");
    if is_refused {
        skip(trial.stderr.trim());
    }
    !is_refused
}

#[test]
fn other_users_cannot_read_a_watched_command_s_output_or_its_recording() {
    let saved = Saved::new(b"");
    if !can_record(&saved) {
        return;
    }
    let temporary = saved.path("temporary");
    std::fs::create_dir(&temporary).unwrap();
    let script = "echo secret; echo secret >&2; stat -L -c %h /proc/$$/fd/1 /proc/$$/fd/2 | tee links; \
                  while :; do :; done";
    let call = saved.call("view -- /bin/sh -c").arg(script);
    let mut terminal = open(call.env("TMPDIR", &temporary).env("PATH", "/usr/bin:/bin"));
    let links = || std::fs::read_to_string(saved.path("links")).unwrap_or_default();
    terminal.shows("● live").wait_for("· total ");
    let start = std::time::Instant::now();
    while links().lines().count() < 2 && start.elapsed().as_secs() < 60 {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    // No name leads to what it prints.
    assert_eq!(links(), "0\n0\n");

    let entries: Vec<_> =
        temporary.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let [scratch] = &entries[..] else { panic!("{entries:?}") };
    for path in [scratch, &scratch.join("perf.data")] {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
    assert!(terminal.press("q").wait().success());
    terminal.shows("secret");
    assert_eq!(temporary.read_dir().unwrap().count(), 0);
}

#[test]
fn a_command_is_watched_live_and_its_output_is_kept() {
    let saved = Saved::new(b"");
    if !can_record(&saved) {
        return;
    }
    let script = "echo printed; while [ ! -e done ]; do :; done";
    let mut terminal =
        open(saved.call("view -o kept.data -- /bin/sh -c").arg(script).env("HOME", saved.path("")));
    terminal.shows("● live").wait_for("· total ").press("z").wait_for("frozen").press("z");
    std::fs::write(saved.path("done"), "").unwrap();
    assert!(terminal.wait_for(" ended").lacks("\nprinted").press("q").wait().success());
    assert_restored(terminal.shows("printed"));
    assert!(saved.json("report kept.data --format json")["samples"].as_u64() > Some(0));
}
