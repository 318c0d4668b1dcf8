//! The user's source, as its outlines give it.

use memwhy_record::{
    Frame, Function, Look, Loop, LoopKind, Mention, Outline, Position, Recording, RunningLoops, StepKind, Usage,
};
use memwhy_report::Place;

use super::Held;

/// A line of a file that has an outline.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub outline: &'a Outline,
    pub number: u32,
}

impl<'a> Line<'a> {
    pub fn of(recording: &'a Recording, frame: &Frame) -> Option<Self> {
        Some(Self { outline: recording.outlines.get(&frame.file).filter(|_| frame.own)?, number: frame.line })
    }

    /// `None` at the top level of a module.
    pub fn function(self) -> Option<&'a Function> {
        self.outline.functions.iter().rfind(|function| function.lines.contains(self.number))
    }

    pub fn is_in_same_function(self, other: Self) -> bool {
        std::ptr::eq(self.outline, other.outline) && self.function() == other.function()
    }

    pub fn start_of(self, code: &Loop) -> Self {
        Self { number: code.lines.first, ..self }
    }

    /// The `for` loops that a walk found a frame in, each with the frame's line and how far it had got.
    pub fn running_loops(recording: &'a Recording, look: &'a Look) -> impl Iterator<Item = (Self, &'a Loop, Position)> {
        let of_frame = |running: &'a RunningLoops| {
            let line = Self::of(recording, running.frame.as_ref()?)?;
            let loops = line.loops().filter(|each| each.kind() == LoopKind::For);
            Some(loops.zip(&running.positions).map(move |(code, &position)| (line, code, position)))
        };
        look.loops.iter().filter_map(of_frame).flatten()
    }

    /// Those of its own function, outermost first.
    pub fn loops(self) -> impl DoubleEndedIterator<Item = &'a Loop> {
        let first = self.function().map_or(0, |function| function.lines.first);
        self.outline.loops.iter().filter(move |each| each.lines.first >= first && each.lines.contains(self.number))
    }

    pub fn place(self, recording: &Recording) -> Place {
        let frames = recording
            .processes
            .iter()
            .flat_map(|it| it.call_paths.values().flat_map(|path| &path.frames).chain(&it.software.sources));
        Place {
            file: self.outline.file.clone(),
            line: self.number,
            function: self.function().map_or("<module>", |function| &function.name).to_owned(),
            source_checksum: frames
                .filter(|frame| frame.file == self.outline.file)
                .find_map(|frame| frame.source_checksum),
            text: None,
        }
    }

    /// `train.py:41`.
    pub fn short(self) -> String {
        format!("{}:{}", memwhy_record::file_name(&self.outline.file), self.number)
    }
}

/// A mention, and where it is.
#[derive(Clone, Copy)]
pub struct Mentioned<'a> {
    pub mention: &'a Mention,
    pub line: Line<'a>,
}

impl Mentioned<'_> {
    pub fn usage(self) -> Usage {
        self.mention.usage()
    }

    pub fn stores(self) -> bool {
        matches!(self.usage(), Usage::Store | Usage::StoreByKey)
    }

    pub fn assigns(self) -> bool {
        matches!(self.usage(), Usage::Bind | Usage::Reset)
    }

    pub fn is_statement_of(self, line: Line) -> bool {
        std::ptr::eq(self.line.outline, line.outline) && self.mention.lines.contains(line.number)
    }
}

pub fn mentions_of<'a>(recording: &'a Recording, name: &str) -> Vec<Mentioned<'a>> {
    mentions_where(recording, |mention| mention.name == name)
}

pub fn calls_starting_with<'a>(recording: &'a Recording, starts: &[&str]) -> Vec<Mentioned<'a>> {
    mentions_where(recording, |it| it.usage() == Usage::Call && starts.iter().any(|start| it.name.starts_with(start)))
}

pub fn mentions_where<'a>(recording: &'a Recording, is_wanted: impl Fn(&Mention) -> bool) -> Vec<Mentioned<'a>> {
    let all = recording.outlines.values().flat_map(|outline| outline.mentions.iter().map(move |it| (outline, it)));
    all.filter(|(_, mention)| is_wanted(mention))
        .map(|(outline, mention)| Mentioned { mention, line: Line { outline, number: mention.lines.first } })
        .collect()
}

impl<'a> Held<'a> {
    /// Whether code can call it by a name, as a variable or an attribute.
    pub fn has_name(self) -> bool {
        use StepKind::*;
        matches!(self.via(), Attribute | ClosureVariable | GeneratorLocal | FrameLocal)
    }

    /// The statements that mention this variable or attribute, less those that have another of the same name.
    pub fn mentions<'r>(self, recording: &'r Recording) -> Vec<Mentioned<'r>> {
        let Some(owner) = self.parent().filter(|_| self.has_name()) else { return Vec::new() };
        let all = mentions_of(recording, self.name());
        let is_variable = owner.is_namespace() || self.via() != StepKind::Attribute;
        let assignments = all.iter().filter(|it| it.assigns());
        let assigning: Vec<(bool, &Function)> =
            assignments.filter_map(|it| Some((it.mention.is_attribute, it.line.function()?))).collect();
        let is_this_one = |found: &Mentioned| {
            let Some(function) = found.line.function() else {
                return is_variable != found.mention.is_attribute || owner.via() == StepKind::Module;
            };
            let assigned_in = |is_scope: &dyn Fn(&Function) -> bool| {
                assigning
                    .iter()
                    .any(|&(is_attribute, scope)| is_attribute == found.mention.is_attribute && is_scope(scope))
            };
            match (is_variable, found.mention.is_attribute) {
                (true, false) => {
                    let mut nested =
                        found.line.outline.functions.iter().filter(|it| function.lines.contains(it.lines.first));
                    let is_captured = nested
                        .any(|it| it.name == owner.name() && (it == function || !assigned_in(&|other| other == it)));
                    !owner.is_namespace() || is_captured || !assigned_in(&|other| other == function)
                }
                (true, true) => owner.via() == StepKind::Module && !owner.name().is_empty(),
                (false, false) => false,
                (false, true) => {
                    let is_owners_class =
                        owner.holder.lineage.iter().any(|class| class.rsplit('.').next() == Some(&function.class));
                    function.class.is_empty() || is_owners_class || !assigned_in(&|other| other.class == function.class)
                }
            }
        };
        all.iter().copied().filter(is_this_one).collect()
    }
}
