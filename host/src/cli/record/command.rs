//! The command that is recorded: starting it, and waiting for its end.

use super::inherited;
use super::witness::Witness;
use crate::cli::say;
use anstyle::AnsiColor;
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};
use xunwind_engine::runtimes::{Launch, jit_environment};
use xunwind_model::text::printable;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A signal this soon after the first is the same request: `timeout` signals us, and then our group.
const SAME_REQUEST: Duration = Duration::from_millis(200);
/// After this long, we say what we are waiting for.
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` if there are no words. With `enables_jit`, its runtimes are told to describe their code.
pub fn prepare(words: &[OsString], enables_jit: bool) -> Option<Command> {
    let (program, arguments) = words.split_first()?;
    let mut command = Command::new(program);
    command.args(arguments);
    if enables_jit {
        command.envs(jit_environment(&Launch::of(&command)));
    }
    inherited::pass_on_to(&mut command);
    Some(command)
}

/// The signals that ask us to end.
pub struct Interrupts {
    /// The last one, until it is taken.
    signal: Arc<AtomicUsize>,
}

impl Interrupts {
    /// From now on, each of them sets `stop`.
    pub fn catch(stop: &Arc<AtomicBool>) -> io::Result<Self> {
        let latest = Arc::<AtomicUsize>::default();
        // SIGINT and SIGQUIT are caught even if they were ignored. A shell has its background jobs
        // ignore them, but scripts still end us with them.
        let mut signals = vec![SIGINT, SIGQUIT, SIGTERM];
        if !inherited::was_ignored(SIGHUP) {
            signals.push(SIGHUP);
        }
        for signal in signals {
            signal_hook::flag::register_usize(signal, latest.clone(), signal as usize)?;
            signal_hook::flag::register(signal, stop.clone())?;
        }
        Ok(Self { signal: latest })
    }

    fn take(&self) -> Option<i32> {
        match self.signal.swap(0, Ordering::Relaxed) {
            0 => None,
            signal => Some(signal as i32),
        }
    }
}

/// A command that may have been launched. If it is dropped while it runs, it is asked to end.
pub struct Launched {
    command: Option<Command>,
    child: Option<Child>,
    witness: Option<Witness>,
    was_terminated: bool,
    /// It is known once the command has been waited for.
    pub status: Option<ExitStatus>,
}

impl Launched {
    /// Call it on the main thread.
    pub fn new(command: Option<Command>) -> io::Result<Self> {
        let witness = command.as_ref().map(|_| Witness::start()).transpose()?;
        Ok(Self { command, child: None, witness, was_terminated: false, status: None })
    }

    /// Returns its pid, if there is a command.
    pub fn launch(&mut self) -> Result<Option<u32>> {
        let Some(command) = &mut self.command else { return Ok(None) };
        let spawned = command.spawn();
        let name = printable(command.get_program().as_encoded_bytes());
        let child = spawned.with_context(|| format!("cannot run {name}"))?;
        let pid = child.id();
        self.child = Some(child);
        Ok(Some(pid))
    }

    pub fn was_terminated(&self) -> bool {
        self.was_terminated
    }

    pub fn terminate(&mut self) -> io::Result<()> {
        self.was_terminated = true;
        self.signal(Signal::TERM)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let Some(child) = &self.child else { return Ok(()) };
        match kill_process(Pid::from_child(child), signal) {
            // It now runs as another user, so we can only wait for it.
            Err(error @ rustix::io::Errno::PERM) => {
                log::debug!("cannot signal the command, pid {}: {error}", child.id());
                Ok(())
            }
            result => Ok(result?),
        }
    }

    /// Waits for it, however long its cleanup takes. After a first interrupt, it is terminated unless
    /// that signal has reached it too. A further Ctrl-C kills it.
    pub fn wait(&mut self, interrupts: &Interrupts) -> io::Result<()> {
        let mut asked_at = self.was_terminated.then(Instant::now);
        let mut has_told = false;
        loop {
            let Some(child) = &mut self.child else { return Ok(()) };
            self.status = child.try_wait()?;
            if self.status.is_some() {
                self.child = None;
                return Ok(());
            }
            match (interrupts.take(), asked_at) {
                (Some(signal), None) => {
                    asked_at = Some(Instant::now());
                    if !self.has_received(signal) {
                        self.terminate()?;
                    }
                }
                (Some(SIGINT), Some(time)) if time.elapsed() > SAME_REQUEST => {
                    self.signal(Signal::KILL)?;
                }
                (Some(SIGTERM | SIGHUP), Some(time)) if time.elapsed() > SAME_REQUEST => {
                    self.terminate()?;
                }
                (None, Some(time)) if time.elapsed() > PATIENCE && !has_told => {
                    has_told = true;
                    say(AnsiColor::Yellow, "", "waiting for the command to end; Ctrl-C kills it");
                }
                _ => thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Whether the signal was sent to our whole process group, and so has reached the command.
    fn has_received(&self, signal: i32) -> bool {
        let is_in_our_group =
            |child: &Child| getpgid(Some(Pid::from_child(child))) == Ok(getpgrp());
        self.child.as_ref().is_some_and(is_in_our_group)
            && self.witness.as_ref().is_some_and(|witness| witness.has_seen(signal))
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if let Err(error) = self.terminate() {
            log::debug!("cannot terminate the command: {error}");
        }
    }
}
