//! A vector clock whose copies share what they have in common.
//!
//! An operation mostly differs from the one before it in one count. With a thousand streams, plain arrays would spend
//! their time copying and comparing the rest, and keep kilobytes for each event that is yet to be waited for.

use std::rc::Rc;

const BLOCK: usize = 32;

/// By line: how many of the things along it have happened.
#[derive(Debug, Clone, Default)]
pub struct VectorClock(Vec<Rc<[u32; BLOCK]>>);

impl VectorClock {
    pub fn zero(lines: usize) -> Self {
        let zeros = Rc::new([0; BLOCK]);
        Self(vec![zeros; lines.div_ceil(BLOCK)])
    }

    pub fn get(&self, line: u32) -> u32 {
        self.0[line as usize / BLOCK][line as usize % BLOCK]
    }

    pub fn set(&mut self, line: u32, count: u32) {
        Rc::make_mut(&mut self.0[line as usize / BLOCK])[line as usize % BLOCK] = count;
    }

    /// Returns whether it learned anything.
    pub fn merge(&mut self, other: &Self) -> bool {
        let is_ahead =
            |a: &[u32; BLOCK], b: &[u32; BLOCK]| a.iter().zip(b).fold(false, |ahead, (a, b)| ahead | (a > b));
        let mut learned = false;
        for (mine, theirs) in self.0.iter_mut().zip(&other.0).filter(|(mine, theirs)| !Rc::ptr_eq(mine, theirs)) {
            let learns = is_ahead(theirs, mine);
            if !is_ahead(mine, theirs) {
                *mine = Rc::clone(theirs);
            } else if learns {
                *mine = Rc::new(std::array::from_fn(|line| mine[line].max(theirs[line])));
            }
            learned |= learns;
        }
        learned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_plain_arrays() {
        const LINES: usize = 3 * BLOCK + 1;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut shared, mut plain) = (vec![VectorClock::zero(LINES); 5], [[0; LINES]; 5]);
        for _ in 0..2000 {
            let (into, from, line) = (random.usize(..5), random.usize(..5), random.usize(..LINES));
            if random.bool() {
                plain[into][line] += 1;
                shared[into].set(line as u32, plain[into][line]);
            } else {
                let (merged, other) =
                    (std::array::from_fn(|at| plain[into][at].max(plain[from][at])), shared[from].clone());
                assert_eq!(shared[into].merge(&other), merged != plain[into]);
                plain[into] = merged;
            }
            assert!(
                shared.iter().zip(plain).all(|(clock, counts)| (0..LINES as u32).map(|at| clock.get(at)).eq(counts))
            );
        }
    }
}
