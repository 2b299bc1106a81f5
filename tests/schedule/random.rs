//! Random choices that are read from a list of bytes, so that a failing case shrinks with the list.

/// A finite source of random choices. After its bytes run out every value is 0, which callers treat
/// as the simplest choice.
#[derive(Debug, Clone)]
pub struct RandomSource(std::vec::IntoIter<u8>);

impl RandomSource {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes.into_iter())
    }

    /// Returns a value in `0..bound`, or 0 if `bound` is 0.
    pub fn next_below(&mut self, bound: usize) -> usize {
        usize::from(self.0.next().unwrap_or(0)) % bound.max(1)
    }

    /// Returns true with a probability of about `1 / denominator`.
    pub fn one_in(&mut self, denominator: usize) -> bool {
        self.next_below(denominator) == denominator - 1
    }

    /// Returns one of `items`, or `None` if it is empty.
    pub fn pick_item<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.next_below(items.len()))
    }
}
