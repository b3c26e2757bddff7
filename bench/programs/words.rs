//! Work for rustc: generic code from the standard library, which takes it deep into its queries.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;
use std::sync::mpsc;
use std::thread;

pub fn by_count(texts: Vec<Vec<u8>>) -> BTreeMap<usize, Vec<String>> {
    let (sender, words) = mpsc::channel::<String>();
    for text in texts {
        let sender = sender.clone();
        thread::spawn(move || {
            for line in text.lines().map_while(Result::ok) {
                line.split_whitespace().for_each(|word| _ = sender.send(word.to_lowercase()));
            }
        });
    }
    drop(sender);
    let mut counts = HashMap::<String, usize>::new();
    words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut groups = BTreeMap::<usize, Vec<String>>::new();
    counts.into_iter().for_each(|(word, count)| groups.entry(count).or_default().push(word));
    groups.values_mut().for_each(|group| group.sort());
    groups
}
