//! The benchmark: see `scripts/bench`. It prints ratios, and asserts only that the work was done.

mod cards;

fn report(what: &str, figure: String) {
    println!("\n{what:<72} {figure}");
}
