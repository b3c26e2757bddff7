//! The layout of the made-up module whose frames stand for weight that was counted but not sampled.

use xunwind_model::stop::Unsampled;

/// The offset of the frame that is the root of all such stacks.
pub const ROOT_OFFSET: u64 = 0;

/// The offset of the leaf frame, which names the cause.
pub fn offset_of(cause: Unsampled) -> u64 {
    ROOT_OFFSET + 1 + cause as u64
}

/// The name of the frame at an offset.
pub fn name_at(offset: u64) -> String {
    match Unsampled::ALL.into_iter().find(|&cause| offset_of(cause) == offset) {
        Some(cause) => format!("[unsampled: {}]", cause.name()),
        None => "[unsampled]".into(),
    }
}
