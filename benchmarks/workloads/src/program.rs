// Threads, a map and a caught panic, so that much of the standard library is linked.
use std::{collections::BTreeMap, panic, thread};

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let workers: Vec<_> = (1..4u64).map(|n| thread::spawn(move || (n, n * n))).collect();
    let squares: BTreeMap<_, _> = workers.into_iter().map(|w| w.join().unwrap()).collect();
    println!("{squares:?} {}", panic::catch_unwind(|| squares[&9]).is_err());
}
