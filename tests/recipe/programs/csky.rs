//! The program for C-SKY, whose only compiler at hand is rustc without a library.
#![feature(no_core, lang_items, auto_traits)]
#![no_core]
#![allow(internal_features)]

#[lang = "pointee_sized"]
trait PointeeSized {}
#[lang = "meta_sized"]
trait MetaSized: PointeeSized {}
#[lang = "sized"]
trait Sized: MetaSized {}
#[lang = "freeze"]
unsafe auto trait Freeze {}
#[lang = "unsafe_unpin"]
unsafe auto trait UnsafeUnpin {}
#[lang = "copy"]
trait Copy {}
#[lang = "drop_glue"]
fn drop_glue<T>(_: &mut T) {}
impl Copy for u32 {}

#[repr(align(64))]
struct Aligned(u32);

#[no_mangle]
#[inline(never)]
extern "C" fn tiny_leaf(to: *mut u32, x: u32) -> u32 {
    unsafe { *to = x };
    x
}

#[no_mangle]
#[inline(never)]
extern "C" fn plain_frame(x: u32) -> u32 {
    let mut cell = x;
    unsafe { opaque(&raw mut cell, x) };
    cell
}

#[no_mangle]
#[inline(never)]
extern "C" fn many_saves(a: u32, b: u32, c: u32, d: u32) -> u32 {
    plain_frame(a);
    plain_frame(b);
    plain_frame(c);
    plain_frame(d);
    a
}

#[no_mangle]
#[inline(never)]
extern "C" fn over_aligned(x: u32) -> u32 {
    let mut cell = Aligned(x);
    unsafe { opaque(&raw mut cell.0, x) };
    many_saves(x, x, x, x)
}

#[no_mangle]
#[inline(never)]
extern "C" fn big_frame(x: u32) -> u32 {
    #[repr(align(4))]
    union Big {
        first: u32,
        _all: [u32; 1500],
    }
    let mut cells = Big { first: x };
    unsafe { opaque(&raw mut cells.first, x) };
    over_aligned(x)
}

#[no_mangle]
extern "C" fn _start() -> ! {
    big_frame(1);
    loop {}
}

extern "C" {
    /// `tiny_leaf`, under a name that the optimiser cannot see through.
    fn opaque(to: *mut u32, x: u32) -> u32;
}
impl<T: Copy, const N: usize> Copy for [T; N] {}
impl<T> Copy for *mut T {}
