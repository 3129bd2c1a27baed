//! Hashes the source.

mod source_hash;

fn main() -> std::io::Result<()> {
    source_hash::export()
}
