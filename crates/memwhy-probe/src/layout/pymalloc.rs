//! Python's own allocator, which cuts arenas into pools of objects of one size.

use crate::platform::checked::Checked;

pub const ARENA: usize = 1 << 20;
const POOL: usize = 16 << 10;

/// The size of the pool at `address`, if one begins there: its header gives a size class, and the last offset at which
/// an object of that class fits.
pub fn pool_size(memory: &mut Checked, address: usize) -> Option<usize> {
    let pool = Some(address).filter(|address| address.is_multiple_of(POOL))?;
    let (size_class, last_offset) = (memory.field(pool, 32)? >> 32, memory.field(pool, 40)? >> 32);
    (size_class < 32 && last_offset == POOL - 16 * (size_class + 1)).then_some(POOL)
}
