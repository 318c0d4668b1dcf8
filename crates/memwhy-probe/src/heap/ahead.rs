//! Most of a walk is waiting for objects to come from memory. Asking for several before using the first lets those
//! waits overlap.

const DEPTH: usize = 16;

/// Gives back what is put in, some steps later.
pub struct Delay<T> {
    waiting: [Option<T>; DEPTH],
    put: usize,
    taken: usize,
}

impl<T: Copy> Delay<T> {
    #[inline]
    pub fn new() -> Self {
        Self { waiting: [None; DEPTH], put: 0, taken: 0 }
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Option<T> {
        let oldest = if self.put - self.taken == DEPTH { self.pop() } else { None };
        self.waiting[self.put % DEPTH] = Some(item);
        self.put += 1;
        oldest
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let oldest = self.waiting[self.taken % DEPTH].filter(|_| self.taken < self.put)?;
        self.taken += 1;
        Some(oldest)
    }
}

/// The same items, each shown to `prefetch` some steps before it is given.
#[inline]
pub fn ahead<T: Copy>(items: impl Iterator<Item = T>, prefetch: impl Fn(T)) -> impl Iterator<Item = T> {
    let (mut items, mut delay) = (items.fuse(), Delay::new());
    std::iter::from_fn(move || {
        items.by_ref().inspect(|&item| prefetch(item)).find_map(|item| delay.push(item)).or_else(|| delay.pop())
    })
}
