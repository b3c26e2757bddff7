//! A progress bar on a terminal, for work that turns out to be long.

use crate::pipeline::Analysis;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Work that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// The bar is cleared when this is dropped.
pub struct Progress(Option<Drawer>);

/// The thread that draws the bar.
struct Drawer {
    /// Nothing is sent. Dropping it tells the thread to end.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Progress {
    /// `size` is that of the recording, if it is known.
    pub fn follow(analysis: &mut Analysis, size: Option<u64>) -> Self {
        let template = match size {
            Some(_) => "{spinner} {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}",
            None => "{spinner} {msg} {bytes} {elapsed}",
        };
        // Debug lines would tear the bar apart.
        if !io::stderr().is_terminal() || super::verbose::is_enabled() {
            return Self(None);
        }
        let Ok(style) = ProgressStyle::with_template(template) else { return Self(None) };
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(analysis.name.clone());
        let reporter = bar.clone();
        analysis.on_progress = Box::new(move |bytes| reporter.set_position(bytes));
        let (running, ended) = mpsc::channel();
        let thread = thread::spawn(move || {
            let outlasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if outlasts(DELAY) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while outlasts(TICK) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        Self(Some(Drawer { running, thread }))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Drawer { running, thread }) = self.0.take() {
            drop(running);
            _ = thread.join();
        }
    }
}
