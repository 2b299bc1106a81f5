//! [`Random`], a deterministic generator of choices.

/// The BLAKE3 output stream of a seed.
pub struct Random(blake3::OutputReader);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(
            blake3::Hasher::new()
                .update(&seed.to_le_bytes())
                .finalize_xof(),
        )
    }

    /// Returns a value in `0..bound`, or 0 if `bound` is 0.
    pub fn next_below(&mut self, bound: usize) -> usize {
        let mut bytes = [0; 2];
        self.0.fill(&mut bytes);
        usize::from(u16::from_le_bytes(bytes)) % bound.max(1)
    }

    /// Returns true with a probability of `1 / denominator`.
    pub fn one_in(&mut self, denominator: usize) -> bool {
        self.next_below(denominator) == 0
    }

    /// Returns one of `items`, or `None` if it is empty.
    pub fn pick_item<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        items.get(self.next_below(items.len())).cloned()
    }
}
