//! A PyTorch that has no kernels for one of the machine's cards. Its page is that of `mismatched-build`.

use memchr::memmem;
use memwhy_system::cards::Card;

use super::driver_too_old::Driver;
use super::mismatched_build::CAUSE;
use super::{Fault, builds};
use crate::Installation;
use crate::torch::Torch;

/// What `torch.cuda.get_arch_list()` gives, as in `sm_80 sm_90 compute_90`: the longest such text in the bindings.
fn architectures(torch: &Torch) -> Option<String> {
    let path = Some(torch.folder.join("lib/libtorch_python.so")).filter(|path| path.is_file())?;
    let bytes = std::fs::read(path).ok()?;
    let texts = memmem::find_iter(&bytes, b"\0sm_").filter_map(|at| bytes[at + 1..].split(|&byte| byte == 0).next());
    let lists = texts.filter_map(|text| str::from_utf8(text).ok());
    lists
        .filter(|list| list.split(' ').all(|word| parse(word).is_some()))
        .max_by_key(|list| list.len())
        .map(str::to_owned)
}

/// Whether it is PTX, which the driver compiles for any later card, and its compute capability.
fn parse(architecture: &str) -> Option<(bool, u32)> {
    let (kind, number) = architecture.split_once('_').filter(|(kind, _)| ["sm", "compute"].contains(kind))?;
    Some((kind == "compute", number.trim_end_matches(['a', 'f']).parse().ok()?))
}

/// Compiled kernels run on later cards of the same generation.
fn runs_on(architectures: &str, card: &Card) -> bool {
    let serves =
        |(is_ptx, built): (bool, u32)| built <= card.capability && (is_ptx || built / 10 == card.capability / 10);
    architectures.split(' ').filter_map(parse).any(serves)
}

pub fn detect(installation: &Installation, torch: &Torch, driver: &Driver, cards: &[Card]) -> Option<Fault> {
    let architectures = torch.cuda().filter(|_| !cards.is_empty()).and_then(|_| architectures(torch))?;
    let card = cards.iter().find(|card| !runs_on(&architectures, card))?;
    let (major, minor) = (card.capability / 10, card.capability % 10);
    let summary =
        format!("torch {} has no kernels for the {}, of compute capability {major}.{minor}", torch.version, card.name);
    // An old card that only drives a screen does no harm.
    let fault = Fault::new(&CAUSE, cards.iter().all(|card| !runs_on(&architectures, card)), "torch", summary)
        .shown_by("built for", [architectures])
        .because("Any operation on that card fails with \"no kernel image is available\".");
    Some(match builds::best(driver.branch, cards) {
        Some(build) => {
            let (name, commands) = build.instead_of(installation, torch);
            fault.mended_by(format!("Install {name}:"), commands)
        }
        None => fault.mended_by(
            "No published build serves these cards with this driver. Choose cards with CUDA_VISIBLE_DEVICES, or build PyTorch \
             with TORCH_CUDA_ARCH_LIST.",
            Vec::new(),
        ),
    })
}
