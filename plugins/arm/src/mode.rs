//! Which instruction set an address is in. A sample lacks the status register that would say.

use crate::decode::{a32, thumb, word_at};
use crate::inline_data;
use crate::sheet::IP;
use std::ops::RangeInclusive;
use xunwind_plugin_api::{Abi, Image, Site};
use xunwind_plugin_common::{InstructionSet, Program};

pub const A32: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[120, 435],
    // exit, sigreturn, rt_sigreturn, exit_group
    final_calls: &[1, 119, 173, 248],
    tail_call_register: Some(IP),
    starts_literals: inline_data::starts_a32_literals,
    inline_cases: inline_data::a32_cases,
    ..InstructionSet::new(|_, image, address| a32::instruction(image, address), &[4])
};

const THUMB: InstructionSet = InstructionSet {
    decode: |_, image, address| thumb::instruction(image, address),
    lengths: &[2, 4],
    starts_literals: inline_data::starts_thumb_literals,
    inline_cases: inline_data::thumb_cases,
    ..A32
};

/// The code in the instruction set of a site, if that can be told.
pub fn program_at<'a, 'i>(
    abi: &'a Abi,
    image: &'a Image<'i>,
    site: &Site,
) -> Option<Program<'a, 'i>> {
    Some(Mode::at_site(image, site)?.set().program(abi, image))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    A32,
    Thumb,
}

impl Mode {
    pub fn set(self) -> &'static InstructionSet {
        match self {
            Self::A32 => &A32,
            Self::Thumb => &THUMB,
        }
    }

    fn of_bit(is_thumb: bool) -> Self {
        if is_thumb { Self::Thumb } else { Self::A32 }
    }

    pub fn at_site(image: &Image<'_>, site: &Site) -> Option<Self> {
        if site.interrupted {
            Self::at(image, site.address)
        } else {
            Some(Self::of_bit(site.mode_bit))
        }
    }

    /// `None` in data, and where the code could be either.
    pub fn at(image: &Image<'_>, address: u64) -> Option<Self> {
        let marker = image.marker_before(address).into_option();
        let function = image.function_at(address).into_option();
        // The mapping symbols are `$a` for A32, `$t` for Thumb and `$d` for data.
        let letter = marker.and_then(|marker| marker.name.get(1).copied());
        match (letter, function) {
            (Some(b'a'), _) => Some(Self::A32),
            (Some(b't'), _) => Some(Self::Thumb),
            (Some(_), _) => None,
            _ if !address.is_multiple_of(4) => Some(Self::Thumb),
            (_, Some(function)) if !function.name.is_empty() => {
                Some(Self::of_bit(function.mode_bit))
            }
            _ => Self::guess_from_words(image, address),
        }
    }

    /// Most A32 instructions have the condition "always" in their top bits, and few Thumb pairs
    /// do. The words nearest the address count most, since the next function may be of either kind.
    fn guess_from_words(image: &Image<'_>, address: u64) -> Option<Self> {
        const REACH: i64 = 32;
        const CLEAR_VOTE: i64 = 1024;
        // A positive vote is for A32, and a negative one for Thumb.
        let vote = |distance: i64| {
            let at = |distance: i64| word_at(image, address.checked_add_signed(distance * 4)?);
            let word = at(distance)?;
            let repeats = |n: i64| at(distance + n).is_some_and(|other| other >> 21 == word >> 21);
            let (top, low) = (word >> 28, word as u16);
            let weight = match top {
                // The first half of a wide Thumb instruction, followed by its second
                _ if low >= 0xe800 && top != 0xe => -2,
                // Also a Thumb branch, or the first half of a wide instruction
                0xe if word >> 24 > 0xe5 => 1,
                0xe => 3,
                // Literals, vector instructions, and the commonest conditions
                0 | 1 | 0xf => 0,
                // Conditional instructions come in runs.
                _ if [-2, -1, 1, 2].into_iter().any(repeats) => 0,
                _ => -2,
            };
            Some(weight * 1024 / (distance.abs() + 4))
        };
        let votes = |distances: RangeInclusive<i64>| distances.filter_map(vote).sum::<i64>();
        let (before, after) = (votes(-REACH..=-1), votes(0..=REACH));
        // Where two kinds of code meet, only the very nearest words tell which this is.
        let is_at_border = before.min(after) < -CLEAR_VOTE && before.max(after) > CLEAR_VOTE;
        let total = if is_at_border { votes(-1..=2) } else { before + after };
        (total != 0).then(|| Self::of_bit(total < 0))
    }
}
