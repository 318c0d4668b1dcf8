//! A copy of PyTorch, and what a build is for.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::package::without_local_tag;
use crate::read_text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Cpu,
    /// A library's name gives only the major version, or not even that.
    Cuda(Option<u32>, Option<u32>),
    Rocm,
    Xpu,
}

impl Accelerator {
    /// From the end of `0.26.0+cu130`, `2.4.0+rocm6.1` or `2.1.2+pt21cpu`.
    pub fn of_version(version: &str) -> Option<Self> {
        let tag = version.split_once('+')?.1;
        let cuda = tag.match_indices("cu").find_map(|(at, _)| {
            let digits = tag[at + 2..].split(|c: char| !c.is_ascii_digit()).next()?;
            let number: u32 = digits.parse().ok()?;
            // `cu92` is 9.2, and `cu12` any of 12.
            Some(if number < 75 {
                Self::Cuda(Some(number), None)
            } else {
                Self::Cuda(Some(number / 10), Some(number % 10))
            })
        });
        let named = [("rocm", Self::Rocm), ("xpu", Self::Xpu), ("cpu", Self::Cpu)];
        cuda.or_else(|| named.into_iter().find(|(word, _)| tag.contains(word)).map(|(_, accelerator)| accelerator))
    }

    /// What a module that needs this library was built for.
    pub fn of_library(name: &str) -> Option<Self> {
        let is = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        match () {
            () if is(&["libcudart"]) => {
                let major = name.split_once(".so.").and_then(|(_, version)| version.split('.').next()?.parse().ok());
                Some(Self::Cuda(major, None))
            }
            () if is(&["libc10_cuda", "libtorch_cuda"]) => Some(Self::Cuda(None, None)),
            () if is(&["libc10_hip", "libtorch_hip", "libamdhip64"]) => Some(Self::Rocm),
            () if is(&["libc10_xpu", "libtorch_xpu"]) => Some(Self::Xpu),
            () => None,
        }
    }

    /// Whether a package built for this loads beside a PyTorch built for `torch`.
    pub fn loads_with(self, torch: Self) -> bool {
        match (self, torch) {
            (Self::Cuda(Some(own), _), Self::Cuda(Some(theirs), _)) => own == theirs,
            (Self::Cpu, _) | (Self::Cuda(..), Self::Cuda(..)) => true,
            _ => self == torch,
        }
    }
}

impl fmt::Display for Accelerator {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(out, "the CPU only"),
            Self::Cuda(Some(major), Some(minor)) => write!(out, "CUDA {major}.{minor}"),
            Self::Cuda(Some(major), None) => write!(out, "CUDA {major}"),
            Self::Cuda(..) => write!(out, "CUDA"),
            Self::Rocm => write!(out, "ROCm"),
            Self::Xpu => write!(out, "Intel GPUs"),
        }
    }
}

pub struct Torch {
    pub site: PathBuf,
    pub folder: PathBuf,
    /// As `torch.__version__` gives it.
    pub version: String,
    pub accelerator: Accelerator,
}

impl Torch {
    pub fn release(&self) -> &str {
        without_local_tag(&self.version)
    }

    pub fn cuda(&self) -> Option<(u32, u32)> {
        match self.accelerator {
            Accelerator::Cuda(major, minor) => major.zip(minor),
            _ => None,
        }
    }
}

/// In the order in which `import torch` would find them.
pub fn copies(search_path: &[PathBuf]) -> Vec<Torch> {
    let mut copies: Vec<Torch> = Vec::new();
    for torch in search_path.iter().filter_map(|site| read(site)) {
        if copies.iter().all(|known| known.folder.canonicalize().ok() != torch.folder.canonicalize().ok()) {
            copies.push(torch);
        }
    }
    copies
}

fn read(site: &Path) -> Option<Torch> {
    let folder = site.join("torch");
    let source = read_text(folder.join("version.py"))?;
    let version = assigned(&source, "__version__")?.to_owned();
    let accelerator = match ["hip", "cuda", "xpu"].map(|name| assigned(&source, name)) {
        [Some(_), ..] => Accelerator::Rocm,
        [_, Some(cuda), _] => {
            let mut numbers = cuda.split('.').map(|number| number.parse().ok());
            Accelerator::Cuda(numbers.next().flatten(), numbers.next().flatten())
        }
        [.., Some(_)] => Accelerator::Xpu,
        _ => Accelerator::of_version(&version).unwrap_or(Accelerator::Cpu),
    };
    Some(Torch { site: site.to_owned(), folder, version, accelerator })
}

/// The text in a line such as `cuda: Optional[str] = '13.0'`.
pub fn assigned<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    source.lines().find_map(|line| {
        let (target, value) = line.split_once('=')?;
        let text = value.trim().strip_prefix(['\'', '"'])?.split(['\'', '"']).next()?;
        (target.split(':').next()?.trim_end() == name && !text.is_empty()).then_some(text)
    })
}

/// `libc10.so`, `libtorch_cpu.so` and their like, but not `libtorchaudio.so`.
pub fn is_torch_library(name: &str) -> bool {
    let parts = ["", "_cpu", "_python", "_cuda", "_cuda_cu", "_cuda_cpp", "_hip", "_xpu"];
    let part = name.strip_suffix(".so").and_then(|name| name.strip_prefix("libtorch").or(name.strip_prefix("libc10")));
    part.is_some_and(|part| parts.contains(&part))
}
