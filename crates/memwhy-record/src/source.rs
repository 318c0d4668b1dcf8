//! What can be told of Python code from its file and its name.

use std::sync::OnceLock;

use crate::Phase;

static STANDARD_LIBRARY: OnceLock<String> = OnceLock::new();

pub fn set_standard_library(folder: &str) {
    let _ = STANDARD_LIBRARY.set(format!("{}/", folder.trim_end_matches('/')));
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    /// The user wrote it.
    Own,
    Installed,
}

pub fn is_generated(file: &str) -> bool {
    file.starts_with('<') && !file.starts_with("<stdin") && !file.starts_with("<ipython-input")
        || file.contains("/torchinductor_")
}

pub fn ownership(file: &str) -> Ownership {
    let installed = ["/site-packages/", "/dist-packages/"].iter().any(|folder| file.contains(folder))
        || STANDARD_LIBRARY.get().map_or(file.contains("/lib/python3."), |folder| file.starts_with(folder));
    if is_generated(file) || installed || file.is_empty() { Ownership::Installed } else { Ownership::Own }
}

/// The phase that a frame of this function puts everything below it in.
pub fn phase(file: &str, function: &str) -> Phase {
    let loads = function.trim_start_matches('_').starts_with("load") || function == "_legacy_load";
    let serializer = ["/torch/serialization.py", "/safetensors/", "/torch/distributed/checkpoint/"];
    match function {
        _ if file.starts_with("<frozen importlib._bootstrap") => Phase::Import,
        "_call_impl" if file.ends_with("/torch/nn/modules/module.py") => Phase::Forward,
        "backward" | "grad" if file.ends_with("/torch/autograd/__init__.py") => Phase::Backward,
        "step" | "wrapper" if file.contains("/torch/optim/") => Phase::Optimizer,
        _ if loads && serializer.iter().any(|part| file.contains(part)) => Phase::Deserialize,
        _ => Phase::Other,
    }
}
