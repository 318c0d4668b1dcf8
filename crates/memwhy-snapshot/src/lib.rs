//! PyTorch's allocator snapshots, as `torch.cuda.memory._dump_snapshot` writes them: in as a recording, and out.

mod export;
mod import;
mod lifetimes;
mod pickle;
mod sites;
mod unpickle;

pub use export::export;
pub use import::import;
pub use pickle::is_export;
pub use unpickle::is_pickle;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "it is a pickle of Python objects, which memwhy never runs; give it a file from `torch.cuda.memory._dump_snapshot`"
    )]
    NotData,
    #[error("the pickle is cut or damaged at byte {0}; save the snapshot again")]
    Damaged(u64),
    #[error("it is cut or damaged ({0}); copy or save it again")]
    Io(#[from] std::io::Error),
    #[error("it is a pickle of over 4 GiB, or would take 3 GiB of memory; record it with a smaller `max_entries`")]
    TooLarge,
    #[error("it is a pickle that {0}; give memwhy a file from `torch.cuda.memory._dump_snapshot`")]
    Outlandish(&'static str),
    #[error(
        "it is a pickle with no allocator segments in it; give memwhy a file from `torch.cuda.memory._dump_snapshot`"
    )]
    NotASnapshot,
}
