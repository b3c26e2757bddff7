//! The warnings of the reading, and doctor's findings.

use super::{Hint, Reply, Screen};
use crate::viewer::context::Context;
use crate::viewer::keys::Action;
use crate::viewer::widgets::Pager;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use xunwind_engine::engine::THREAD_STACK_SIZE;

#[derive(Default)]
pub struct Doctor {
    /// Doctor reads the recording again, which the other screens need not wait for.
    working: Option<JoinHandle<anyhow::Result<String>>>,
    findings: Option<String>,
    /// The name and the number of samples of the subject that they are about.
    examined: Option<(String, usize)>,
    pager: Pager,
}

impl Screen for Doctor {
    fn title(&self) -> &'static str {
        "Doctor"
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        vec![("↑↓", "scroll")]
    }

    fn refresh(&mut self, context: &Context) {
        let subject = Some((context.subject.name.clone(), context.profile().timeline.len()));
        if self.working.is_some() || self.examined == subject {
            return;
        }
        let Some(diagnose) = context.subject.diagnose.clone() else {
            self.findings =
                Some("Doctor examines only a recording that is complete, and in a file.".into());
            return;
        };
        self.examined = subject;
        self.findings = None;
        match thread::Builder::new().stack_size(THREAD_STACK_SIZE).spawn(move || diagnose()) {
            Ok(thread) => self.working = Some(thread),
            Err(error) => self.findings = Some(error.to_string()),
        }
    }

    fn act(&mut self, action: Action, _: &Context) -> Reply {
        self.pager.follow(action).map_or(Reply::Done, Reply::Pass)
    }

    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        if let Some(thread) = self.working.take_if(|thread| thread.is_finished()) {
            let findings = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.findings = Some(findings.unwrap_or_else(|error| format!("{error:#}")));
        }
        let theme = context.theme;
        let mut lines: Vec<_> = context
            .subject
            .warnings
            .iter()
            .map(|warning| (format!("! {warning}"), theme.warning()))
            .collect();
        if !lines.is_empty() {
            lines.push((String::new(), Style::new()));
        }
        let findings = self.findings.as_deref().unwrap_or("Examining the recording…");
        let mut starts_section = true;
        for line in findings.lines() {
            let style = if starts_section { Style::new().bold() } else { Style::new() };
            lines.push((line.into(), style));
            starts_section = line.is_empty();
        }
        self.pager.draw(&lines, area, theme, buffer);
    }

    fn redraws_after(&self) -> Option<Duration> {
        self.working.as_ref().map(|_| Duration::from_millis(50))
    }
}
