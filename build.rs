//! The binary embeds these directories, and cargo would not notice a file that is added there.

fn main() {
    println!("cargo::rerun-if-changed=workflows");
    println!("cargo::rerun-if-changed=src/web/assets");
}
