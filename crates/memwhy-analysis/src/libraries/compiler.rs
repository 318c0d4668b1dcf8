//! `torch.compile`.

use memwhy_record::{Site, SiteKind};

pub const NAME: &str = "torch.compile";
/// The variants of one function at which it stops, unless it is told to go on.
pub const RECOMPILE_LIMIT: u64 = 8;
pub const WHY: &str = "`torch.compile` keeps the graphs, guards and code of every variant that it has compiled: one for each new shape, \
    type or constant, and one for each new model.";
pub const FIX: &str = "Pass `dynamic=True`, or pad the inputs to a few sizes; `TORCH_LOGS=recompiles` says what changed each time. After \
    a model is done with, `torch.compiler.reset()` drops its variants.";

/// Whether the compiler made this for itself. The tensors that compiled code computes are the program's.
pub fn made(site: &Site) -> bool {
    let is_compilers = |file: &str| {
        ["_dynamo", "_inductor", "_functorch", "fx"].iter().any(|it| file.contains(&format!("/torch/{it}/")))
    };
    let mut below_user = site.frames.iter().take_while(|frame| !frame.own);
    matches!(site.kind(), SiteKind::Python | SiteKind::Native)
        && below_user.any(|frame| is_compilers(&frame.file) && !frame.file.ends_with("/eval_frame.py"))
}
