//! NVIDIA's libraries, as the `nvidia-*` wheels.

use crate::Installation;
use crate::package::Package;

/// The major version of CUDA that a wheel belongs to: by its name up to 12, by its folder from 13.
pub fn cuda_major(package: &Package) -> Option<u32> {
    let name = package.name.strip_prefix("nvidia-").filter(|_| package.conda.is_none())?;
    let by_folder = || {
        let root = package.site.join("nvidia");
        package
            .files
            .iter()
            .find_map(|file| file.strip_prefix(&root).ok()?.iter().next()?.to_str()?.strip_prefix("cu")?.parse().ok())
    };
    name.rsplit_once("-cu").and_then(|(_, major)| major.parse().ok()).or_else(by_folder)
}

impl Installation {
    pub(crate) fn cuda_packages(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| cuda_major(package).is_some())
    }

    /// Those that ask for one of `wanted`, be it only for an extra, other than NVIDIA's own.
    pub(crate) fn users_of(&self, wanted: &[&Package]) -> Vec<&Package> {
        let is_nvidias = |package: &Package| cuda_major(package).is_some() || package.name.starts_with("cuda-");
        let asks =
            |package: &Package| package.requires.iter().any(|asked| wanted.iter().any(|each| each.name == asked.name));
        self.packages.iter().filter(|package| !is_nvidias(package) && asks(package)).collect()
    }

    /// All of them, or none if another package asks for one.
    pub(crate) fn cuda_packages_of_torch_alone(&self) -> Vec<&Package> {
        let all: Vec<_> = self.cuda_packages().collect();
        if self.users_of(&all).iter().all(|user| user.name == "torch") { all } else { Vec::new() }
    }
}
