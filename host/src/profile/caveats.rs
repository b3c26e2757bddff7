//! What a reader must know about a view's figures, and how to get the lines that it lacks.

use super::{Cost, Module, OwnCode, View, percent};
use xunwind_engine::processes::ModuleKind;

/// Less than this would be printed as 0.0%.
const LEAST_INCOMPLETE_PERCENT: f64 = 0.05;
/// Weight that is hidden, or has no lines, is mentioned if it has this share.
const NOTABLE_PERCENT: f64 = 5.0;

impl View {
    /// The cost of the stacks that lack callers.
    pub fn incomplete(&self) -> Cost {
        let stacks = self.stacks.iter().filter(|stack| stack.stop.is_incomplete());
        stacks.map(|stack| stack.cost).sum()
    }

    /// The lines that go under [`Self::describe`] in a heading.
    pub fn caveats(&self) -> Vec<String> {
        let share = |cost: Cost| percent(cost.weight, self.total.weight);
        let mut lines = Vec::new();
        if self.measure.metrics.len() > 1 && self.total.weight > 0 {
            let part = |&metric: &u16| {
                let stacks = self.stacks.iter().filter(|stack| stack.metric == metric);
                let state = self.profile.metrics[usize::from(metric)].kind.state();
                format!("{:.1}% {state}", share(stacks.map(|stack| stack.cost).sum()))
            };
            let parts: Vec<_> = self.measure.metrics.iter().map(part).collect();
            lines.push(format!("{}; --metric shows one part", parts.join(", ")));
        }
        let incomplete = share(self.incomplete());
        if incomplete >= LEAST_INCOMPLETE_PERCENT {
            lines.push(format!(
                "totals are lower bounds: {incomplete:.1}% of this is in stacks that lack callers"
            ));
        }
        let hidden = if self.hides_frames { share(self.without_frames()) } else { 0.0 };
        if hidden >= NOTABLE_PERCENT {
            lines.push(format!(
                "{hidden:.1}% of this is [hidden]: the filter leaves those stacks no frame"
            ));
        }
        lines
    }

    fn without_frames(&self) -> Cost {
        let stacks = self.stacks.iter();
        let empty = stacks
            .filter(|stack| self.runs_of(stack).iter().all(|&run| self.runs.of(run).is_empty()));
        empty.map(|stack| stack.cost).sum()
    }

    /// How to get lines for the user's module that lacks them under the most weight. The profile
    /// must have been read with lines.
    pub fn missing_lines_hint(&self) -> Option<String> {
        let profile = &*self.profile;
        let own_code = OwnCode::AllButLibraries;
        let mut is_own = own_code.frame_test(profile);
        let mut has_lines = vec![false; profile.modules.len()];
        // A module whose code has no names needs its symbols first, and gets another hint.
        let own_modules = self.map_frames(|frame| {
            let function = &profile.functions[frame.function as usize];
            let module = function.module as usize;
            let is_named_and_own = !function.name.starts_with('[') && is_own(frame);
            has_lines[module] |= is_named_and_own && frame.line.is_some();
            is_named_and_own.then_some(module)
        });
        let mut weights = vec![0u64; profile.modules.len()];
        for stack in &self.stacks {
            let frames = self.runs_of(stack).iter().flat_map(|&run| own_modules.of(run));
            if let Some(&module) = frames.flatten().next().filter(|&&module| !has_lines[module]) {
                weights[module] = weights[module].saturating_add(stack.cost.weight);
            }
        }
        let (module, &weight) =
            profile.modules.iter().zip(&weights).max_by_key(|(_, weight)| **weight)?;
        if percent(weight, self.total.weight) < NOTABLE_PERCENT {
            return None;
        }
        module.missing_lines_advice()
    }
}

impl Module {
    /// How to get source lines for it. `None` if it is no file.
    pub fn missing_lines_advice(&self) -> Option<String> {
        if self.source.kind != ModuleKind::File || self.source.is_jit {
            return None;
        }
        let cure = if self.is_system() {
            "install its debug package, or try --debuginfod"
        } else {
            "build it with -g, or give its debug file to --binaries. With cargo, set `debug = true` \
             under [profile.release] in Cargo.toml, which `cargo bench` follows too"
        };
        Some(format!("lines need DWARF, which {} lacks: {cure}", self.name))
    }
}
