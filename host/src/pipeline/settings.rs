//! What the user chooses about an analysis.

use xunwind_capture::process::full_search;
use xunwind_engine::engine;
use xunwind_formats::filter::Filter;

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
