//! Cheap readings of single processes, and the tree that they form.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use memwhy_record::ProcessSample;

use crate::{field, read_text};

/// That of a copy of a process, which its probe has made to walk the heap in.
pub const COPY_NAME: &CStr = c"memwhy-walk";

// Fields of `stat`, counted from the state.
const PARENT: usize = 1;
const START_TIME: usize = 19;

pub struct Status {
    pub name: String,
    pub parent_pid: u32,
    pub sample: ProcessSample,
    /// A bit for each signal that waits to be delivered, starting with signal 1.
    pub pending_signals: u64,
}

/// `None` once the process has ended, whether or not its parent has noticed.
pub fn status(pid: u32) -> Option<Status> {
    let text = read_text(format!("/proc/{pid}/status")).ok()?;
    let word = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let resident = field(&text, "VmRSS").filter(|&bytes| bytes > 0)?;
    let sample = ProcessSample {
        pid,
        resident,
        anonymous: field(&text, "RssAnon").unwrap_or(resident),
        peak_resident: field(&text, "VmHWM").unwrap_or(resident),
        shared: field(&text, "RssShmem").unwrap_or(0),
        threads: field(&text, "Threads").unwrap_or(0) as u32,
        ..ProcessSample::default()
    };
    Some(Status {
        name: word("Name:").to_owned(),
        parent_pid: field(&text, "PPid")? as u32,
        sample,
        pending_signals: u64::from_str_radix(word("ShdPnd:"), 16).unwrap_or(0),
    })
}

fn status_words(pid: u32, name: &str) -> Option<Vec<String>> {
    let text = read_text(format!("/proc/{pid}/status")).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().map(str::to_owned).collect())
}

/// The letter that `ps` shows, of a process or a thread.
pub fn state(pid: u32) -> Option<char> {
    status_words(pid, "State:")?.first()?.chars().next()
}

pub fn tracer(pid: u32) -> Option<u32> {
    status_words(pid, "TracerPid:")?.first()?.parse().ok().filter(|&tracer| tracer != 0)
}

/// The id that the process has for itself, which in a container is another.
pub fn inner_pid(pid: u32) -> u32 {
    status_words(pid, "NSpid:").and_then(|ids| ids.last()?.parse().ok()).unwrap_or(pid)
}

/// The effective user and group.
pub fn identity(pid: u32) -> Option<(u32, u32)> {
    let effective = |name| status_words(pid, name)?.get(1)?.parse().ok();
    effective("Uid:").zip(effective("Gid:"))
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn words_in(pid: u32, file: &str) -> Vec<OsString> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Or the title that the process has put in its place.
pub fn command(pid: u32) -> Vec<OsString> {
    words_in(pid, "cmdline")
}

/// As it was when the process started.
pub fn environment(pid: u32) -> BTreeMap<OsString, OsString> {
    let split = |entry: OsString| {
        let mut halves =
            entry.as_bytes().splitn(2, |&byte| byte == b'=').map(|half| OsStr::from_bytes(half).to_owned());
        halves.next().zip(halves.next())
    };
    words_in(pid, "environ").into_iter().filter_map(split).collect()
}

/// How long ago the process was started or forked, at least. The kernel rounds that moment down to a tick.
pub fn age(pid: u32) -> Option<Duration> {
    let since_boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let began = (stat_field(pid, START_TIME)? + 1) as f64 / rustix::param::clock_ticks_per_second() as f64;
    Some(Duration::try_from(since_boot).ok()?.saturating_sub(Duration::from_secs_f64(began)))
}

/// Adds PSS and what is read with it. The kernel visits every page for them: about 13 ms a GiB.
pub fn measure_sharing(sample: &mut ProcessSample) {
    let text = read_text(format!("/proc/{}/smaps_rollup", sample.pid)).unwrap_or_default();
    [sample.proportional, sample.proportional_anonymous, sample.private] =
        ["Pss", "Pss_Anon", "Private_Dirty"].map(|name| field(&text, name));
}

pub fn proportional_size(pid: u32) -> Option<u64> {
    let mut sample = ProcessSample { pid, ..ProcessSample::default() };
    measure_sharing(&mut sample);
    sample.proportional
}

/// Of the resident pages that no file backs, the part that is other processes' share. It costs as much as PSS.
pub fn shared_excess(pid: u32) -> Option<u64> {
    let (text, status) = (read_text(format!("/proc/{pid}/smaps_rollup")).ok()?, status(pid)?);
    let excess = match field(&text, "Pss_Anon").zip(field(&text, "Pss_Shmem")) {
        Some((anonymous, shared)) => {
            (field(&text, "Anonymous")? + status.sample.shared).saturating_sub(anonymous + shared)
        }
        // Before Linux 5.3. A page that is shared has at least two owners.
        None => field(&text, "Shared_Dirty")? / 2,
    };
    Some(excess)
}

pub fn open_descriptors(pid: u32) -> Option<u32> {
    Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u32)
}

pub fn descriptor_limit(pid: u32) -> Option<u64> {
    field(&read_text(format!("/proc/{pid}/limits")).ok()?, "Max open files")
}

#[derive(Clone, Copy, Default)]
pub struct OwnMemory {
    pub address_space: u64,
    pub resident: u64,
    pub anonymous: u64,
    /// The private mappings that can be written, which are what `ulimit -d` counts, and the stack.
    pub data: u64,
}

pub fn own_memory() -> OwnMemory {
    let text = read_text("/proc/self/statm").unwrap_or_default();
    let mut sizes = text.split(' ').map(|pages| pages.parse().unwrap_or(0) * rustix::param::page_size() as u64);
    let [address_space, resident, file_backed, _, _, data] = [(); 6].map(|()| sizes.next().unwrap_or(0));
    OwnMemory { address_space, resident, anonymous: resident.saturating_sub(file_backed), data }
}

/// The seconds that all of this process's threads have run for.
pub fn processor_time() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Likewise for the calling thread alone.
pub fn thread_time() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Whether this process, or one that shares its sockets, waits for connections. `multiprocessing`'s own listener, through
/// which each DataLoader worker hands over its tensors, does not count.
pub fn is_listening() -> bool {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let inode =
        |target: std::path::PathBuf| Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned());
    let sockets: Vec<String> = descriptors.filter_map(|entry| inode(fs::read_link(entry.path()).ok()?)).collect();
    // Each table's column for the state, what it has for a listener, and its column for the inode.
    let has_listener = |(table, state, listening, inode): (&str, usize, &str, usize)| {
        read_text(format!("/proc/self/net/{table}")).unwrap_or_default().lines().any(|line| {
            let columns: Vec<&str> = line.split_whitespace().collect();
            columns.get(state) == Some(&listening)
                && !["/pymp-", "@listener-"].iter().any(|name| line.contains(name))
                && sockets.iter().any(|own| columns.get(inode) == Some(&own.as_str()))
        })
    };
    !sockets.is_empty()
        && [("tcp", 3, "0A", 9), ("tcp6", 3, "0A", 9), ("unix", 3, "00010000", 6)].into_iter().any(has_listener)
}

/// `roots` and their descendants, parents first, without the probes' copies.
pub fn tree(roots: &[u32]) -> Vec<u32> {
    let mut pids = tree_with_copies(roots);
    pids.retain(|pid| roots.contains(pid) || !is_copy(*pid));
    pids
}

/// While there is one, the processes' own and proportional sizes say nothing of the job.
pub fn has_copy(roots: &[u32]) -> bool {
    tree_with_copies(roots).into_iter().any(|pid| !roots.contains(&pid) && is_copy(pid))
}

fn is_copy(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim_ascii_end() == COPY_NAME.to_bytes())
}

fn tree_with_copies(roots: &[u32]) -> Vec<u32> {
    let kernel_lists_children = fs::exists("/proc/thread-self/children").unwrap_or(false);
    let scanned = (!kernel_lists_children).then(children_by_scanning);
    let mut pids = roots.to_vec();
    let mut next = 0;
    while let Some(&pid) = pids.get(next) {
        let children =
            scanned.as_ref().map_or_else(|| listed_children(pid), |all| all.get(&pid).cloned().unwrap_or_default());
        let new: Vec<u32> = children.into_iter().filter(|child| !pids.contains(child)).collect();
        pids.extend(new);
        next += 1;
    }
    pids
}

fn listed_children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| read_text(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn stat_field(pid: u32, field: usize) -> Option<u64> {
    // The name, in parentheses, may itself hold spaces and parentheses.
    read_text(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.split(' ').nth(field)?.parse().ok()
}

fn of_all_processes(field: usize) -> impl Iterator<Item = (u32, u64)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, stat_field(pid, field)?))
    })
}

fn children_by_scanning() -> BTreeMap<u32, Vec<u32>> {
    let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    of_all_processes(PARENT).for_each(|(pid, parent)| children.entry(parent as u32).or_default().push(pid));
    children
}

/// The other processes that are no older than this one.
pub fn started_since(pid: u32) -> Vec<u32> {
    let mut times: BTreeMap<u32, u64> = of_all_processes(START_TIME).collect();
    let since = times.remove(&pid).unwrap_or(u64::MAX);
    times.into_iter().filter(|&(pid, time)| time >= since && !is_copy(pid)).map(|(pid, _)| pid).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_found_with_or_without_the_kernels_list() {
        let mut child = std::process::Command::new("sleep").arg("30").spawn().unwrap();
        let me = std::process::id();
        let (listed, scanned) = (tree(&[me]), children_by_scanning());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(listed.contains(&child.id()) && scanned[&me].contains(&child.id()));
        assert!(status(me).unwrap().sample.resident > 0 && status(child.id()).is_none());
    }

    #[test]
    fn a_worker_that_hands_over_descriptors_is_no_server() {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixListener};
        let listens_at = |name: &str| {
            let address = SocketAddr::from_abstract_name(format!("{name}{}", std::process::id())).unwrap();
            let _listener = UnixListener::bind_addr(&address).unwrap();
            is_listening()
        };
        assert_eq!(["/tmp/pymp-a/listener-", "listener-", "gunicorn-"].map(listens_at), [false, false, true]);
    }
}
