//! Panics with variables of the standard library's types alive.

use std::hint::black_box;

fn main() {
    let title = String::from("rows");
    let rows = vec![3u16, 1, 4];
    let found = Some(7u128);
    black_box((&title, &rows, &found));
    panic!("no row {}", black_box(9));
}
