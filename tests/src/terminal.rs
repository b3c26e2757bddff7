//! Runs the viewer in a pseudo-terminal, and reads its screen as a terminal would show it.

use pty_process::Size;
use pty_process::blocking::Pty;
use std::io::{Read, Write};
use std::num::NonZero;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The viewer ends each frame with this.
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";
/// Only a program that hangs is silent for this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    output: Receiver<Vec<u8>>,
    /// What has been received and not yet shown.
    pending: Vec<u8>,
    emulator: vt100::Parser,
}

fn dimension(count: u16) -> NonZero<u16> {
    NonZero::new(count).expect("a terminal has rows and columns")
}

impl Terminal {
    /// Returns once the first frame is drawn, or the program has ended.
    pub fn start(command: Command, columns: u16, rows: u16) -> Self {
        let (pty, pts) = pty_process::blocking::open().expect("a pseudo-terminal");
        pty.resize(Size::new(rows, columns)).expect("a size");
        let child = pty_process::blocking::Command::from(command).spawn(pts).expect("it starts");
        let (pty, (sender, output)) = (Arc::new(pty), mpsc::channel());
        let reader = pty.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 1 << 14];
            while let Ok(size @ 1..) = (&*reader).read(&mut chunk)
                && sender.send(chunk[..size].to_vec()).is_ok()
            {}
        });
        let emulator = vt100::Parser::new(dimension(rows), dimension(columns), 0);
        let mut terminal = Self { child, pty, output, pending: Vec::new(), emulator };
        terminal.next_frame();
        terminal
    }

    /// Shows the output up to the end of the next frame. Returns false if the program ends first.
    pub fn next_frame(&mut self) -> bool {
        loop {
            let end =
                self.pending.windows(END_OF_FRAME.len()).position(|bytes| bytes == END_OF_FRAME);
            if let Some(end) = end {
                self.emulator.process(self.pending.drain(..end + END_OF_FRAME.len()).as_slice());
                return true;
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(bytes) => self.pending.extend(bytes),
                Err(RecvTimeoutError::Timeout) => panic!("no frame came after:\n{}", self.text()),
                Err(RecvTimeoutError::Disconnected) => {
                    self.emulator.process(&std::mem::take(&mut self.pending));
                    return false;
                }
            }
        }
    }

    /// Sends one key's bytes, and waits for the frame that answers it.
    pub fn send(&mut self, bytes: &str) -> &mut Self {
        (&*self.pty).write_all(bytes.as_bytes()).expect("the terminal is open");
        self.next_frame();
        self
    }

    /// Presses keys, named with spaces between them. A word that names no key is typed.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for word in keys.split_whitespace() {
            match word {
                "Enter" => _ = self.send("\r"),
                "Esc" => _ = self.send("\x1b"),
                "Tab" => _ = self.send("\t"),
                _ => {
                    for letter in word.chars() {
                        self.send(&letter.to_string());
                    }
                }
            }
        }
        self
    }

    /// Presses the mouse button at one column, and releases it at another. All count from 0.
    pub fn drag(&mut self, row: u16, from: u16, to: u16) -> &mut Self {
        let [row, from, to] = [row, from, to].map(|position| position + 1);
        self.send(&format!("\x1b[<0;{from};{row}M"));
        if from != to {
            self.send(&format!("\x1b[<32;{to};{row}M"));
        }
        self.send(&format!("\x1b[<0;{to};{row}m"))
    }

    pub fn click(&mut self, text: &str) -> &mut Self {
        let (row, column) = self.find(text);
        self.drag(row, column, column)
    }

    /// Presses Ctrl-Z, and waits for the normal screen and the cursor.
    pub fn suspend(&mut self) {
        (&*self.pty).write_all(b"\x1a").expect("the terminal is open");
        while self.screen().alternate_screen() || self.screen().hide_cursor() {
            self.emulator.process(&self.output.recv_timeout(PATIENCE).expect("it is restored"));
        }
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.emulator.set_size(dimension(rows), dimension(columns));
        self.pty.resize(Size::new(rows, columns)).expect("a size");
        self.next_frame();
        self
    }

    /// Takes frames until one has this text.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        let start = Instant::now();
        while !self.text().contains(text) && start.elapsed() < PATIENCE && self.next_frame() {}
        self.shows(text)
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    /// Without the spaces at their ends.
    pub fn rows(&self) -> Vec<String> {
        self.screen()
            .rows(0, self.screen().size().1.get())
            .map(|row| row.trim_end().into())
            .collect()
    }

    pub fn text(&self) -> String {
        self.rows().join("\n")
    }

    /// The row and column of the first place that shows a text.
    #[track_caller]
    pub fn find(&self, text: &str) -> (u16, u16) {
        let place = |(number, row): (u16, String)| {
            Some((number, row[..row.find(text)?].chars().count() as u16))
        };
        let found = (0..).zip(self.rows()).find_map(place);
        found.unwrap_or_else(|| panic!("no {text:?} on the screen:\n{}", self.text()))
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.find(text);
        self
    }

    #[track_caller]
    pub fn lacks(&mut self, text: &str) -> &mut Self {
        assert!(!self.text().contains(text), "{text:?} is on the screen:\n{}", self.text());
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn pty(&self) -> &Pty {
        &self.pty
    }

    /// Shows all that the program prints until it ends.
    pub fn wait(&mut self) -> ExitStatus {
        while self.next_frame() {}
        self.child.wait().expect("it was started")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It has ended already, unless the test failed or had no need to quit.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
