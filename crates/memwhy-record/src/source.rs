//! What can be told of Python code from its file and its name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use crate::Phase;

/// How the paths of installed files begin, where they are not in a `site-packages`.
static INSTALLED: OnceLock<Vec<String>> = OnceLock::new();

pub fn find_installed_code(standard_library: &str) {
    let search_path = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).filter(|it| !it.to_string_lossy().contains("-packages"));
    let packages = folders.filter_map(|it| std::path::absolute(it).ok()).flat_map(|it| packages_in(&it));
    INSTALLED.get_or_init(|| packages.chain([format!("{}/", standard_library.trim_end_matches('/'))]).collect());
    // Later, the program may be changing its environment in another thread.
    LazyLock::force(&PATCHED);
}

/// Those that `pip install --target` has put into a folder, where the user's own files may be too.
fn packages_in(folder: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let lists = entries.filter(|path| path.extension().is_some_and(|it| it == "dist-info"));
    let mut starts = BTreeSet::new();
    for list in lists.filter_map(|path| std::fs::read_to_string(path.join("RECORD")).ok()) {
        let files = list.lines().filter_map(|line| line.split(',').next()).filter(|file| file.ends_with(".py"));
        starts.extend(files.filter_map(|file| file.split_inclusive('/').next()).map(str::to_owned));
    }
    starts.iter().map(|start| folder.join(start).to_string_lossy().into_owned()).collect()
}

/// Names a folder with changed copies of the user's files, which run in their place.
pub const PATCHED_VARIABLE: &str = "MEMWHY_PATCHED";
static PATCHED: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os(PATCHED_VARIABLE).map(PathBuf::from));

/// `None` if the file does not exist.
pub fn copy_within(folder: &Path, file: &str) -> Option<PathBuf> {
    Some(folder.join("files").join(std::fs::canonicalize(file).ok()?.strip_prefix("/").ok()?))
}

static OTHER_ROOT: OnceLock<PathBuf> = OnceLock::new();

/// For a program in another mount namespace.
pub fn read_files_under(root: PathBuf) {
    let _ = OTHER_ROOT.set(root);
}

/// Where the text that runs under this name is.
pub fn text_file(file: &str) -> PathBuf {
    if let Some((root, inside)) = OTHER_ROOT.get().zip(file.strip_prefix('/')) {
        return root.join(inside);
    }
    PATCHED
        .as_ref()
        .and_then(|folder| copy_within(folder, file))
        .filter(|copy| copy.is_file())
        .unwrap_or_else(|| file.into())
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
        || INSTALLED.get().map_or(file.contains("/lib/python3."), |all| all.iter().any(|it| file.starts_with(it)));
    if is_generated(file) || installed || file.is_empty() { Ownership::Installed } else { Ownership::Own }
}

/// The top-level package of an installed file, or the module of one in the standard library.
pub fn package_of(file: &str) -> Option<&str> {
    let (_, inside) =
        file.rsplit_once("-packages/").or_else(|| file.rsplit_once("/lib/python3.")?.1.split_once('/'))?;
    inside.split(['/', '.']).next()
}

/// `pkg.models.gp` for an installed `pkg/models/gp.py`.
pub fn module_of(file: &str) -> Option<String> {
    let path = file.rsplit_once("-packages/")?.1.strip_suffix(".py")?;
    Some(path.trim_end_matches("/__init__").replace('/', "."))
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
        "step" if file.contains("/deepspeed/runtime/") => Phase::Optimizer,
        _ if loads && serializer.iter().any(|part| file.contains(part)) => Phase::Deserialize,
        _ => Phase::Other,
    }
}
