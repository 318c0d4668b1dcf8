//! A snapshot's stacks, as sites. Stacks share a site as they do in the probe.

use memwhy_record::source::{self, Ownership};
use memwhy_record::{Device, Frame, Phase, Site, SiteKind};
use rustc_hash::FxHashMap;

use crate::SnapshotError;
use crate::pickle::Value;

const MOST_FRAMES: usize = 200;
const MOST_SITES: usize = 100_000;
const MOST_TEXT: usize = 256 << 20;

type Identity = Option<(u32, u32)>;
/// Files and lines.
type Places<'a> = Vec<(&'a str, u32)>;

#[derive(Clone, Copy)]
struct PythonFrame<'a> {
    file: &'a str,
    line: u32,
    function: &'a str,
    own: bool,
    phase: Phase,
}

#[derive(Default)]
pub struct Sites<'a> {
    pub all: Vec<Site>,
    by_list: FxHashMap<(Device, Identity), u32>,
    by_places: FxHashMap<(Device, Phase, Places<'a>), u32>,
    /// `None` for a frame of native code.
    frames: FxHashMap<Identity, Option<PythonFrame<'a>>>,
    text: usize,
}

impl<'a> Sites<'a> {
    /// Past the limits it gives the first site for all, and [`Self::check`] fails.
    pub fn id(&mut self, device: Device, list: Value<'a>) -> u32 {
        if let Some(&id) = self.by_list.get(&(device, list.identity())) {
            return id;
        }
        if self.check().is_err() {
            return 0;
        }
        let known = |frame: Value<'a>| *self.frames.entry(frame.identity()).or_insert_with(|| in_python(frame));
        let frames: Vec<_> = list.items().take(10 * MOST_FRAMES).filter_map(known).take(MOST_FRAMES).collect();
        let phase = frames.iter().map(|frame| frame.phase).find(|phase| !matches!(phase, Phase::Other | Phase::Import));
        // Only the autograd threads have stacks with no Python in them.
        let phase =
            phase.unwrap_or(if frames.is_empty() && list.items().len() > 0 { Phase::Backward } else { Phase::Other });
        let telling = frames.iter().take(1).chain(frames.iter().filter(|frame| frame.own).take(2));
        let key = (device, phase, telling.map(|frame| (frame.file, frame.line)).collect());
        let id = *self.by_places.entry(key).or_insert_with(|| {
            let id = self.all.len() as u32;
            self.text += frames.iter().map(|frame| frame.file.len() + frame.function.len()).sum::<usize>();
            let owned = |frame: &PythonFrame| Frame {
                file: frame.file.to_owned(),
                line: frame.line,
                function: frame.function.to_owned(),
                own: frame.own,
                source_checksum: None,
            };
            self.all.push(Site {
                path: None,
                id,
                device: device.0,
                kind: SiteKind::Tensor as i32,
                phase: phase as i32,
                library: String::new(),
                frames: frames.iter().map(owned).collect(),
            });
            id
        });
        self.by_list.insert((device, list.identity()), id);
        id
    }

    pub fn check(&self) -> Result<(), SnapshotError> {
        let fits = self.all.len() <= MOST_SITES && self.text <= MOST_TEXT;
        fits.then_some(())
            .ok_or(SnapshotError::Outlandish("has over 100,000 places that allocate, or 256 MiB of their stacks"))
    }
}

fn in_python(frame: Value<'_>) -> Option<PythonFrame<'_>> {
    let (file, function) = (frame.get("filename").text(), frame.get("name").text());
    (file.ends_with(".py") || file.starts_with('<')).then(|| PythonFrame {
        file,
        line: frame.get("line").number().unwrap_or(0) as u32,
        function,
        own: source::ownership(file) == Ownership::Own,
        phase: source::phase(file, function),
    })
}
