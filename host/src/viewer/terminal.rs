//! Taking over the terminal, and giving it back however the viewer ends.

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{
    self, BeginSynchronizedUpdate, EndSynchronizedUpdate, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute, queue};
use ratatui::prelude::CrosstermBackend;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// Clicks, drags and the wheel. Crossterm's own command also asks for every movement of the pointer,
/// which is needless traffic over ssh.
const REPORT_MOUSE: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const STOP_REPORTING_MOUSE: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";
/// Holds a whole frame, so that it leaves in one write.
const BUFFER_SIZE: usize = 64 << 10;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// What a panic said. On the alternate screen it would vanish with that screen.
static PANIC_MESSAGE: Mutex<Option<String>> = Mutex::new(None);

pub enum Input {
    Event(Event),
    /// A signal asks the process to stop for now, as Ctrl-Z does.
    Suspend,
    /// The process goes on after a stop, during which others may have used the terminal.
    Resume,
    /// A signal asks the process to end, or the terminal has gone.
    Terminate(i32),
}

/// The terminal in raw mode, on its alternate screen, until this is dropped.
pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    pub inputs: Receiver<Input>,
    /// Whether it has been set up again for an [`Input::Resume`] that is still to come.
    pub has_resumed: bool,
}

/// Fails early where there is nothing to draw on.
pub fn check() -> Result<()> {
    ensure!(
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
        "the viewer needs a terminal; `xunwind report` prints a profile as text"
    );
    Ok(())
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let (sender, inputs) = mpsc::channel();
        let signals = Signals::new([SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        let output = BufWriter::with_capacity(BUFFER_SIZE, io::stdout());
        let screen = ratatui::Terminal::new(CrosstermBackend::new(output))?;
        let terminal = Self { screen, inputs, has_resumed: false };
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = std::backtrace::Backtrace::capture();
            *PANIC_MESSAGE.lock() = Some(format!("xunwind {panic}\n{backtrace}"));
        }));
        enter()?;
        // This starts crossterm's watch for resizes, which must not miss one after the first frame.
        event::poll(std::time::Duration::ZERO)?;
        let signal_sender = sender.clone();
        thread::spawn(move || forward_signals(signals, &signal_sender));
        thread::spawn(move || forward_events(&sender));
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        queue!(self.screen.backend_mut(), BeginSynchronizedUpdate)?;
        self.screen.draw(|frame| draw(frame.buffer_mut()))?;
        execute!(self.screen.backend_mut(), EndSynchronizedUpdate)
    }

    /// Hands the terminal to the shell, and returns when the shell hands it back.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave()?;
        emulate_default_handler(SIGTSTP)?;
        self.has_resumed = true;
        self.resume()
    }

    /// Sets the terminal up again, and has the next frame drawn in full.
    pub fn resume(&mut self) -> io::Result<()> {
        terminal::disable_raw_mode()?;
        enter()?;
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = self.screen.show_cursor();
        let _ = leave();
        if thread::panicking() {
            let _ = writeln!(io::stderr(), "{}", PANIC_MESSAGE.lock().take().unwrap_or_default());
        } else {
            drop(std::panic::take_hook());
        }
    }
}

/// Ends the process as the signal would have, so that the shell can tell why.
pub fn die_of(signal: i32) -> io::Result<()> {
    emulate_default_handler(signal)
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::Relaxed);
    execute!(io::stdout(), EnterAlternateScreen, Print(REPORT_MOUSE), cursor::Hide)
}

/// Does nothing unless the terminal has been taken over.
pub fn leave() -> io::Result<()> {
    if !IS_TAKEN.swap(false, Ordering::Relaxed) {
        return Ok(());
    }
    let left =
        execute!(io::stdout(), Print(STOP_REPORTING_MOUSE), LeaveAlternateScreen, cursor::Show);
    terminal::disable_raw_mode().and(left)
}

fn forward_events(sender: &Sender<Input>) {
    while let Ok(event) = event::read() {
        if sender.send(Input::Event(event)).is_err() {
            return;
        }
    }
    let _ = sender.send(Input::Terminate(SIGHUP));
}

fn forward_signals(mut signals: Signals, sender: &Sender<Input>) {
    let mut was_asked_to_end = false;
    for signal in signals.forever() {
        let input = match signal {
            SIGTSTP => Input::Suspend,
            SIGCONT => Input::Resume,
            _ => Input::Terminate(signal),
        };
        let asks_to_end = matches!(input, Input::Terminate(_));
        let is_repeated = asks_to_end && was_asked_to_end;
        was_asked_to_end |= asks_to_end;
        // If the viewer is too busy to answer, or has closed, the signal takes its default action.
        if is_repeated {
            let _ = leave();
        }
        if is_repeated || sender.send(input).is_err() {
            let _ = emulate_default_handler(signal);
        }
    }
}
