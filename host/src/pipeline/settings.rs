//! What the user chooses about an analysis.

use crate::engine;
use crate::filter::Filter;
use crate::process::full_search;

#[derive(Clone, Debug)]
pub struct Settings {
    pub engine: engine::Settings,
    pub filter: Filter,
}

impl Default for Settings {
    fn default() -> Self {
        let engine = engine::Settings { paths: full_search(), ..engine::Settings::default() };
        Self { engine, filter: Filter::default() }
    }
}
