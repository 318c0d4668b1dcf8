//! What Python calls.

mod calls;
mod lifecycle;
mod stretch;

#[pyo3::pymodule]
mod _probe {
    #[pymodule_export]
    use super::calls::{has_instance, instances, join_cuda, look_now, mark, paths_to, run_binary, size_of};
    #[pymodule_export]
    use super::lifecycle::{after_fork_in_child, after_fork_in_parent, before_fork, finish, is_started, start};
    #[pymodule_export]
    use super::stretch::Stretch;
}
