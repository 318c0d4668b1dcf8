//! Lets the caller stop a long pass over a graph.
//!
//! Every pass asks each node for its edges, its parent or its group, so those questions are where the caller is consulted.

use std::sync::OnceLock;

/// Well under a millisecond of work.
const NODES_BETWEEN: usize = 4096;

static CHECK: OnceLock<fn()> = OnceLock::new();

/// `check` is called every few thousand nodes, and stops the pass by unwinding.
pub fn set_checkpoint(check: fn()) {
    let _ = CHECK.set(check);
}

/// `step` is a node, or any count of a loop's steps.
#[inline(always)]
pub fn checkpoint(step: usize) {
    if step % NODES_BETWEEN == NODES_BETWEEN - 1 {
        CHECK.get().inspect(|check| check());
    }
}
