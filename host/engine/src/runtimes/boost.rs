//! Boost.Context, on which Boost's and Folly's fibers and many coroutine libraries run.

use super::native_code::NativeCode;
use super::runtime::{Boundary, Runtime};
use crate::images::Binary;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::Stage;

struct BoostContext;

/// Any binary may have it linked in.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(BoostContext))
}

impl Runtime for BoostContext {
    /// Projects that copy these functions give their names a prefix.
    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        let is = |name: &str| code.name().ends_with(name.as_bytes());
        // `make_fcontext` calls nothing. It has a fiber's first function return to a label at its end.
        if is("make_fcontext") && !code.site.interrupted {
            return Some(Boundary::InitialReturnAddress);
        }
        let has_switched =
            (is("jump_fcontext") || is("ontop_fcontext")) && code.has_switched_stacks();
        has_switched.then_some(Boundary::Stop(Stop::StackSwitched))
    }
}
