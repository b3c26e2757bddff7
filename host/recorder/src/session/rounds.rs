//! Handing rounds from the drainer to the unwinder, on one thread or across two.

use super::drain::{Drainer, THREAD_NAME, raise_priority};
use super::round::{Captured, Round};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

pub struct Rounds {
    /// `None` while it is on its own thread, which gives it back after the last round.
    drainer: Option<Drainer>,
    thread: Option<(Receiver<Round>, JoinHandle<Drainer>)>,
    backlog: Arc<AtomicUsize>,
    /// The size of the last round, which counts as backlog until the next is asked for.
    lent: usize,
}

impl Rounds {
    pub fn new(drainer: Drainer) -> Self {
        Self { backlog: drainer.backlog.clone(), drainer: Some(drainer), thread: None, lent: 0 }
    }

    pub fn move_to_thread(&mut self) -> io::Result<()> {
        let Some(mut drainer) = self.drainer.take() else { return Ok(()) };
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            raise_priority();
            loop {
                let round = drainer.next_round();
                let is_last = round.is_last;
                if sender.send(round).is_err() || is_last {
                    return drainer;
                }
            }
        })?;
        self.thread = Some((receiver, thread));
        Ok(())
    }

    /// Do not call it after the last round.
    pub fn next(&mut self) -> Round {
        self.backlog.fetch_sub(self.lent, Ordering::Relaxed);
        let received = self.thread.as_ref().and_then(|(receiver, _)| receiver.recv().ok());
        let round = received.unwrap_or_else(|| self.drainer().next_round());
        self.lent = round.records.iter().map(Captured::size).sum();
        round
    }

    /// See [`Drainer::aftermath`].
    pub fn aftermath(&mut self) -> Round {
        self.drainer().aftermath()
    }

    /// Waits for its thread to end, if it has one.
    fn drainer(&mut self) -> &mut Drainer {
        if let Some((_, thread)) = self.thread.take() {
            let drainer = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.drainer = Some(drainer);
        }
        self.drainer.as_mut().expect("it is here unless it is on its thread")
    }
}
