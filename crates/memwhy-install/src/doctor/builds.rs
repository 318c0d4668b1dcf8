//! Which of PyTorch's CUDA builds runs on a driver and its cards.

use std::ops::RangeInclusive;

use memwhy_system::cards::Card;

use crate::Installation;
use crate::torch::Torch;

pub struct Build {
    /// The part of PyTorch's index that has it.
    index: &'static str,
    cuda: &'static str,
    oldest_driver: u32,
    /// The compute capabilities that all of its releases have kernels for.
    capabilities: RangeInclusive<u32>,
    last_release: Option<(u32, u32)>,
}

/// Best first. CUDA 12.8's builds have dropped older cards release by release, so they are for Blackwell alone.
const BUILDS: [Build; 4] = [
    Build { index: "cu130", cuda: "13", oldest_driver: 580, capabilities: 75..=129, last_release: None },
    Build { index: "cu126", cuda: "12", oldest_driver: 525, capabilities: 50..=99, last_release: Some((2, 14)) },
    Build { index: "cu128", cuda: "12", oldest_driver: 570, capabilities: 100..=129, last_release: Some((2, 11)) },
    Build { index: "cu118", cuda: "11.8", oldest_driver: 450, capabilities: 37..=99, last_release: Some((2, 7)) },
];

pub fn best(driver_branch: u32, cards: &[Card]) -> Option<&'static Build> {
    let serves = |build: &&Build| cards.iter().all(|card| build.capabilities.contains(&card.capability));
    BUILDS.iter().filter(serves).find(|build| driver_branch >= build.oldest_driver)
}

impl Build {
    /// What to say of installing it, and the commands.
    pub fn instead_of(&self, installation: &Installation, torch: &Torch) -> (String, Vec<String>) {
        let mut numbers = torch.release().split('.').map(|number| number.parse::<u32>().unwrap_or(0));
        let installed = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let older = self.last_release.filter(|&last| last < installed);
        let cost =
            older.map_or(String::new(), |(major, minor)| format!(", of which torch {major}.{minor} is the last"));
        let (wheel, conda) =
            (format!("torch<={}", torch.release()), ["pytorch-gpu", &format!("cuda-version={}", self.cuda)]);
        (format!("a build for CUDA {}{cost}", self.cuda), installation.switch_build(torch, &wheel, self.index, &conda))
    }
}
