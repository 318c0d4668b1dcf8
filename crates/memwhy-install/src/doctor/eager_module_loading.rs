//! What can be told of this cause before a run.

use memwhy_report::shell::words;

use super::Fault;
use super::driver_too_old::Driver;
use crate::Installation;
use crate::installer::{Installer, pytorch_index};
use crate::torch::Torch;

const FIRST_TO_SAVE_HOST_MEMORY: (u32, u32) = (11, 8);
const FIRST_DRIVER: u32 = 520;
/// That of PyTorch 2.0, the first with a build for CUDA 11.8.
const OLDEST_PYTHON: (u32, u32) = (3, 8);
const COST: &str = "Each process that starts CUDA then loads every kernel, which takes gigabytes of RAM.";

pub fn detect(installation: &Installation, torch: &Torch, driver: Option<&Driver>) -> Option<Fault> {
    let build = torch.cuda()?;
    let fault = |summary| Fault::new(&memwhy_report::EAGER_MODULE_LOADING, true, "torch", summary).because(COST);
    let is_forced = std::env::var("CUDA_MODULE_LOADING").is_ok_and(|mode| mode.eq_ignore_ascii_case("eager"));
    let be_lazy = "export CUDA_MODULE_LOADING=LAZY".to_owned();
    if build < FIRST_TO_SAVE_HOST_MEMORY {
        let (advice, mut commands) = upgrade(installation, torch);
        commands.extend(is_forced.then_some(be_lazy));
        let summary = format!(
            "torch {} was built for {}, and lazy loading saves RAM only from 11.8",
            torch.version, torch.accelerator
        );
        return Some(fault(summary).mended_by(advice, commands));
    }
    if let Some(driver) = driver.filter(|driver| driver.branch < FIRST_DRIVER) {
        let advice = format!("Upgrade the driver to {FIRST_DRIVER} or later, and restart the machine. On Ubuntu:");
        let summary = format!("driver {} is too old to load kernels on demand", driver.version);
        return Some(fault(summary).mended_by(advice, vec!["sudo ubuntu-drivers install".to_owned()]));
    }
    is_forced.then(|| {
        fault("CUDA_MODULE_LOADING is set to EAGER".to_owned()).mended_by("Load kernels on demand:", vec![be_lazy])
    })
}

/// To CUDA 11.8, which every driver that runs an earlier 11 runs too.
fn upgrade(installation: &Installation, torch: &Torch) -> (String, Vec<String>) {
    let (wheel, conda) = ("torch>=2.0", ["pytorch-gpu>=2.0", "cuda-version>=11.8"]);
    let advice = "Upgrade to a PyTorch built for CUDA 11.8 or later";
    if installation.python.version >= OLDEST_PYTHON {
        return (format!("{advice}:"), installation.switch_build(torch, wheel, "cu118", &conda));
    }
    let companions = installation.companions().map(|package| package.name.as_str());
    let commands = match installation.torch_installer() {
        Installer::Conda { tool, .. } => {
            vec![format!(
                "{tool} create -y -n torch2 -c conda-forge python=3.11 {}",
                words(conda.into_iter().chain(companions))
            )]
        }
        installer => {
            let (specs, python) =
                ([wheel].into_iter().chain(companions).collect::<Vec<_>>(), "torch2/bin/python".to_owned());
            let (create, installer) = match installer {
                Installer::Uv { .. } => ("uv venv --python 3.11 torch2", Installer::Uv { python }),
                _ => ("python3.11 -m venv torch2", Installer::Pip { python }),
            };
            vec![create.to_owned(), installer.install(&specs, Some(&pytorch_index("cu118")))]
        }
    };
    (format!("{advice}. That needs Python 3.8 or later, so make a new environment:"), commands)
}
