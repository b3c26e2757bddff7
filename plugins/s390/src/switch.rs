//! GCC's jump tables. Without them, the analysis could not reach a switch's cases from the function's
//! entry. It must start there when a leaf has saved the frame pointer in a floating-point register.

use xunwind_plugin_api::Image;

/// How many bytes before its jump a switch checks its range and takes its table's address.
const REACH: u64 = 48;
const MAX_CASES: u64 = 512;

/// The cases of `clfi INDEX, LAST; jh DEFAULT; larl BASE, TABLE; lg X, 0(INDEX, BASE); b 0(X, BASE)`.
pub fn cases(image: &Image<'_>, jump: u64) -> Vec<u64> {
    read_table(image, jump).unwrap_or_default()
}

fn read_table(image: &Image<'_>, jump: u64) -> Option<Vec<u64>> {
    let is_indexed_jump = image.uint_at(jump, 4)? & 0xfff0_0fff == 0x47f0_0000;
    if !is_indexed_jump {
        return None;
    }
    // The address and the immediate of the nearest six-byte instruction that has this opcode.
    let before = |mask: u64, opcode: u64| {
        let addresses = (3..REACH / 2).map_while(|n| jump.checked_sub(2 * n));
        let mut code = addresses.filter_map(|at| Some((at, image.uint_at(at, 6)?)));
        code.find(|(_, bits)| bits >> 32 & mask == opcode).map(|(at, bits)| (at, bits as u32))
    };
    let function = image.function_at(jump).into_option()?;
    let (larl, halfwords) = before(0xff0f, 0xc000)?;
    let table = larl.wrapping_add_signed(2 * i64::from(halfwords as i32));
    let (_, last) = before(0xff0e, 0xc20e)?;
    if u64::from(last) >= MAX_CASES {
        return None;
    }
    let case = |n: u64| {
        let case = table.wrapping_add(image.uint_at(table.checked_add(8 * n)?, 8)?);
        (function.start..function.end).contains(&case).then_some(case)
    };
    (0..=last.into()).map(case).collect()
}
