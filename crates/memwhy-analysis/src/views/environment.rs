//! A recording's environment, as a list of named values.

use std::collections::BTreeMap;

use memwhy_record::{Process, Recording, file_name};
use memwhy_report::units;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Machine,
    Runtime,
    Gpu,
    Variable,
    Package,
    Library,
    /// The command and the source, which `diff` compares. No [`Fact`] has it.
    Program,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Fact {
    pub subject: Subject,
    pub name: String,
    /// `None` for a variable whose value is private. A library's is its build id, or else its size.
    pub value: Option<String>,
}

/// Sorted by subject and name. Where processes disagree, the earliest speaks. What is not known is left out.
pub fn facts(recording: &Recording) -> Vec<Fact> {
    let mut known = BTreeMap::new();
    for variable in &recording.start.variables {
        known.insert((Subject::Variable, variable.name.clone()), variable.value.clone());
    }
    let mut add = |subject, name: &str, value: &str| {
        if !value.is_empty() {
            known.entry((subject, name.to_owned())).or_insert_with(|| Some(value.to_owned()));
        }
    };
    if let Some(machine) = &recording.machine {
        add(Subject::Machine, "kernel", &machine.kernel);
        add(Subject::Machine, "CPU", &machine.cpu_model);
        add(Subject::Machine, "cores", &machine.cores.to_string());
        add(Subject::Machine, "memory", &units::bytes(machine.memory_bytes));
        add(Subject::Machine, "transparent huge pages", &machine.huge_pages);
        add(Subject::Machine, "cgroup limit", &machine.cgroup_limit.map_or("none".to_owned(), units::bytes));
        add(Subject::Gpu, "NVIDIA driver", &machine.nvidia_driver);
    }
    recording.processes.iter().for_each(|process| of_process(process, &mut add));
    known.into_iter().map(|((subject, name), value)| Fact { subject, name, value }).collect()
}

fn of_process(process: &Process, add: &mut impl FnMut(Subject, &str, &str)) {
    if let Some(probe) = &process.probe {
        add(Subject::Runtime, "Python", &probe.python_version);
        add(Subject::Runtime, "allocator", &probe.allocator);
    }
    add(Subject::Runtime, "glibc", &process.software.glibc);
    if let Some(cuda) = &process.cuda {
        let (major, minor) = cuda.driver_release();
        add(Subject::Gpu, "CUDA of the driver", &format!("{major}.{minor}"));
        add(Subject::Gpu, "CUDA of PyTorch's build", &cuda.build_version);
        add(Subject::Gpu, "module loading", if cuda.loads_lazily { "lazy" } else { "eager" });
        for gpu in &cuda.gpus {
            add(Subject::Gpu, "GPU", &gpu.name);
            add(Subject::Gpu, "compute capability", &gpu.compute_capability);
        }
    }
    for package in &process.software.packages {
        add(Subject::Package, &package.name, &package.version);
    }
    for library in &process.software.libraries {
        let size = format!("{} bytes", library.file_bytes);
        add(
            Subject::Library,
            file_name(&library.path),
            if library.build_id.is_empty() { &size } else { &library.build_id },
        );
    }
}
