//! The bundled jobs are compiled in, so a change to one must rebuild the binary.

fn main() {
    println!("cargo::rerun-if-changed=jobs");
    println!("cargo::rerun-if-changed=images");
}
