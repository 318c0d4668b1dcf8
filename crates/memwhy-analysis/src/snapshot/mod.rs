//! PyTorch's allocator snapshots, as `torch.cuda.memory._dump_snapshot` writes them: in as a recording, and out.

mod export;
mod import;
mod lifetimes;
mod pickle;

pub use export::export;
pub use import::import;
pub use pickle::is_pickle;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "it is a pickle of Python objects, which memwhy never runs; give it a file from `torch.cuda.memory._dump_snapshot`"
    )]
    NotData,
    #[error("the pickle is cut or damaged at byte {0}; save the snapshot again")]
    Damaged(usize),
    #[error(
        "it is a pickle with no allocator segments in it; give memwhy a file from `torch.cuda.memory._dump_snapshot`"
    )]
    NotASnapshot,
}
