//! The forms of each name that a frame can show, so that the script need not know how names are built.

use crate::outputs::shorten::{NARROWEST_LABEL, clip, shorten_apart, shortest_name};
use rayon::prelude::*;
use unicode_width::UnicodeWidthStr;

/// In columns, from the widest.
const WIDTHS: [usize; 3] = [120, 56, 32];

/// A name in fewer and fewer columns. The last form is cut if even that does not fit.
#[derive(serde::Serialize)]
pub struct Labels(Vec<String>);

impl Labels {
    /// Names that differ keep different labels for as long as there is room.
    pub fn of_all(names: &[&str]) -> Vec<Self> {
        let by_width: Vec<_> =
            WIDTHS.par_iter().map(|&width| shorten_apart(names, width)).collect();
        let labels_of = |(index, name): (usize, &&str)| {
            let mut forms: Vec<_> = by_width.iter().map(|short| short[index].to_string()).collect();
            forms.push(clip(&shortest_name(name), WIDTHS[2]).into());
            forms.dedup();
            Self(forms)
        };
        names.par_iter().enumerate().map(labels_of).collect()
    }

    pub fn widest(&self) -> &str {
        &self.0[0]
    }

    /// `fitLabel` in the script does the same after a zoom.
    pub fn fitting(&self, room: usize) -> String {
        match self.0.iter().find(|form| form.width() <= room) {
            Some(form) => form.clone(),
            None if room < NARROWEST_LABEL => String::new(),
            None => self.0.last().map(|form| clip(form, room).into()).unwrap_or_default(),
        }
    }
}
