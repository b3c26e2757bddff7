//! Writing a sample with the call chain that was unwound from it.

use crate::perf::encode::ByteOrder;
use crate::perf::extension;
use crate::perf::record::{HEADER_SIZE, Record, kind};
use crate::perf::sample::{Sample, marker};
use xunwind_engine::description::language_frames::chain_entry;
use xunwind_engine::engine::Engine;
use xunwind_engine::unwind::CallStack;
use xunwind_model::sample::Mode;
use xunwind_model::stop::Stop;

pub struct ChainWriter {
    order: ByteOrder,
    chain: Vec<u64>,
    /// By site. Asking the engine for each frame would miss the cache.
    entries: Vec<Option<Entry>>,
}

/// What a chain has for a frame.
#[derive(Clone, Copy)]
enum Entry {
    /// Its address, less this lookup adjustment.
    Adjusted(u8),
    InLanguage(u64),
}

impl ChainWriter {
    pub fn new(order: ByteOrder) -> Self {
        Self { order, chain: Vec::new(), entries: Vec::new() }
    }

    /// Call it when the ids of sites start again.
    pub fn forget_sites(&mut self) {
        self.entries.clear();
    }

    /// Appends `record` without its registers and stack dump. `sample` has its fields. Returns the
    /// stop reason that was written, since a record has room for only about 8,000 frames.
    pub fn write(
        &mut self,
        engine: &Engine,
        (record, sample): (&Record, &Sample<'_>),
        stack: &CallStack,
        out: &mut Vec<u8>,
    ) -> Stop {
        let (chain, state) = (&sample.chain_span, &sample.user_state_span);
        let before = &record.bytes[HEADER_SIZE..chain.start];
        let between = &record.bytes[chain.end..state.start];
        let after = &record.bytes[state.end..];
        let fixed_size = HEADER_SIZE + before.len() + 8 + between.len() + after.len();
        self.make_chain(engine, sample, stack);
        let room = usize::from(u16::MAX).saturating_sub(fixed_size) / 8;
        let stop = if self.chain.len() > room { Stop::DepthLimit } else { stack.stop };
        self.chain.truncate(room);
        let size = (fixed_size + 8 * self.chain.len()) as u16;
        let misc = extension::with_stop(record.misc, stop);
        out.extend(self.order.record_header(kind::SAMPLE, misc, size));
        out.extend(before);
        out.extend(self.order.u64(self.chain.len() as u64));
        for &entry in &self.chain {
            out.extend(self.order.u64(entry));
        }
        out.extend(between);
        out.extend(after);
        stop
    }

    fn make_chain(&mut self, engine: &Engine, sample: &Sample<'_>, stack: &CallStack) {
        self.chain.clear();
        // The reader makes these frames again from the stop reason.
        if stack.stop.unsampled().is_some() {
            return;
        }
        let (kernel, user) = stack.frames.split_at(stack.kernel_depth);
        // What comes before the user part is kept with its markers, which tell a guest from the host.
        let mut frames_left = kernel.len();
        for entry in sample.chain.iter() {
            if frames_left == 0 || entry == marker::USER || entry == marker::USER_DEFERRED {
                break;
            }
            self.chain.push(entry);
            let is_address = (1..marker::FIRST).contains(&entry);
            if is_address {
                frames_left -= 1;
            }
        }
        // The recorded chain lacks frames that the stack has, such as the sampled instruction.
        if frames_left > 0 && sample.mode == Mode::Kernel {
            self.chain.clear();
            self.chain.push(marker::KERNEL);
            self.chain.extend(kernel.iter().map(|frame| frame.address.0));
        }
        if !user.is_empty() {
            self.chain.push(marker::USER);
        }
        // perf looks an entry up as it is, so a caller's must lie inside its call.
        self.entries.resize(engine.site_count(), None);
        self.chain.extend(user.iter().map(|frame| {
            let look_up = || match engine.module_of(frame.site).language() {
                Some(language) => {
                    Entry::InLanguage(chain_entry(language, engine.offset_of(frame.site).0))
                }
                None => Entry::Adjusted(engine.lookup_adjustment(frame.site) as u8),
            };
            match *self.entries[frame.site as usize].get_or_insert_with(look_up) {
                Entry::Adjusted(adjustment) => (frame.address - u64::from(adjustment)).0,
                Entry::InLanguage(entry) => entry,
            }
        }));
    }
}
