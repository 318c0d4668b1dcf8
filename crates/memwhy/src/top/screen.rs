//! Lays the live view's sections out on the screen, and keeps what the user has selected.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use memwhy_analysis::live::{Curve, Live};
use memwhy_report::units::{self, bytes};
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Paragraph, Sparkline};

use super::source::last_written;
use crate::render::live as sections;

const TWO_COLUMNS_FROM: u16 = 140;
const NOTICE_TIME: Duration = Duration::from_secs(6);
/// Sweeps are at most seconds apart.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Screen {
    live: Live,
    file: Option<PathBuf>,
    read_at: Instant,
    /// The pid that the user chose. Until then, the one that matters most is shown.
    chosen: Option<u32>,
    scroll: u16,
    page_height: u16,
    notice: Option<(String, Instant)>,
    /// The time of the latest walk when another was asked for.
    awaited: Option<Option<f64>>,
    is_coloured: bool,
}

impl Screen {
    pub fn new(live: Live, file: Option<PathBuf>) -> Self {
        let is_coloured = anstream::stdout().current_choice() != anstream::ColorChoice::Never;
        let read_at = Instant::now();
        Self { live, file, read_at, chosen: None, scroll: 0, page_height: 1, notice: None, awaited: None, is_coloured }
    }

    fn selected(&self) -> Option<usize> {
        let chosen = self.live.report.processes.iter().rposition(|process| Some(process.pid) == self.chosen);
        chosen.or_else(|| sections::foremost(&self.live))
    }

    fn last_walk(&self) -> Option<f64> {
        self.live.processes.get(self.selected()?)?.last_walk
    }

    fn notify(&mut self, text: impl Into<String>) {
        self.notice = Some((text.into(), Instant::now()));
    }

    pub fn update(&mut self, reading: Result<Live>) {
        match reading {
            Ok(live) => (self.live, self.read_at) = (live, Instant::now()),
            Err(error) => self.notify(format!("{error:#}")),
        }
        if self.awaited.is_some_and(|earlier| self.last_walk() > earlier) {
            self.awaited = None;
            self.notify("The walk is in.");
        }
    }

    pub fn ask_for_walk(&mut self, ask: impl Fn(&Path) -> Result<()>) {
        match self.file.as_deref().map(ask) {
            None => self.notify("A walk needs a program that was started with `memwhy run`."),
            Some(Err(error)) => self.notify(format!("{error:#}")),
            Some(Ok(())) => {
                self.awaited = Some(self.last_walk());
                self.notify("Asked for a walk...");
            }
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        let order = sections::order(&self.live);
        let at = order.iter().position(|&index| Some(index) == self.selected()).unwrap_or(0);
        let mut choose = |step: usize| {
            self.chosen =
                order.get((at + step) % order.len().max(1)).map(|&index| self.live.report.processes[index].pid);
        };
        match key {
            KeyCode::Tab | KeyCode::Right | KeyCode::Char('l') => choose(1),
            KeyCode::BackTab | KeyCode::Left | KeyCode::Char('h') => choose(order.len().saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.scroll = self.scroll.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll = self.scroll.saturating_add(self.page_height),
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(self.page_height),
            KeyCode::Home | KeyCode::Char('g') => self.scroll = 0,
            KeyCode::End | KeyCode::Char('G') => self.scroll = u16::MAX,
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, selected) = (frame.area(), self.selected());
        let heading = self.text(&sections::heading(&self.live, area.width.into()));
        let curves = selected.map_or(&[][..], |index| &self.live.processes[index].curves);
        let curves: Vec<&Curve> = curves.iter().filter(|curve| !curve.points.is_empty()).take(4).collect();
        let chart_height = if area.height < 16 || curves.is_empty() { 0 } else { (area.height / 6).min(8) + 1 };
        let rows = [heading.height() as u16, chart_height].map(Constraint::Length);
        let [top, charts, body, bottom] =
            Layout::vertical([rows[0], rows[1], Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        frame.render_widget(heading, top);
        let places = Layout::horizontal(curves.iter().map(|_| Constraint::Fill(1))).spacing(2).split(charts);
        curves.iter().zip(places.iter()).for_each(|(curve, &place)| self.draw_curve(frame, curve, place));

        let count = if area.width >= TWO_COLUMNS_FROM { 2 } else { 1 };
        let places = Layout::horizontal(vec![Constraint::Fill(1); count]).spacing(3).split(body);
        let [changing, standing] = sections::columns(&self.live, selected, places[0].width.saturating_sub(1).into());
        let columns = if count == 2 { vec![changing, standing] } else { vec![changing + &standing] };
        let columns: Vec<Text> = columns.iter().map(|column| self.text(column)).collect();
        let hidden = columns.iter().map(|text| text.height() as u16).max().unwrap_or(0).saturating_sub(body.height);
        (self.scroll, self.page_height) = (self.scroll.min(hidden), body.height.max(1));
        for (text, &place) in columns.into_iter().zip(places.iter()) {
            frame.render_widget(Paragraph::new(text).scroll((self.scroll, 0)), place);
        }
        frame.render_widget(Paragraph::new(self.footer(self.scroll < hidden)).style(Style::new().reversed()), bottom);
    }

    fn draw_curve(&self, frame: &mut Frame, curve: &Curve, place: Rect) {
        let (Some(first), Some(last)) = (curve.points.first(), curve.points.last()) else { return };
        let [label, bars] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(place);
        let (span, highest) = (last.0 - first.0, curve.points.iter().map(|point| point.1).max().unwrap_or(0));
        // Each column has the highest point in its stretch of time, or else the one before it.
        let column_start = |column: u16| {
            let time = first.0 + span * f64::from(column) / f64::from(bars.width.max(1));
            curve.points.partition_point(|point| point.0 <= time).saturating_sub(1)
        };
        let heights = (0..bars.width).map(|column| {
            let stretch = curve.points.get(column_start(column)..=column_start(column + 1)).unwrap_or_default();
            stretch.iter().map(|point| point.1).max().unwrap_or(0)
        });
        let style = if self.is_coloured { Style::new().fg(Color::Cyan) } else { Style::new() };
        frame.render_widget(Sparkline::default().data(heights.collect::<Vec<_>>()).max(highest).style(style), bars);
        let scale = format!("  0 to {} over {}", bytes(highest), units::duration(span));
        let title = Span::styled(sections::level(curve), Style::new().bold());
        frame.render_widget(Line::from(vec![title, Span::styled(scale, Style::new().dim())]), label);
    }

    fn footer(&self, has_more: bool) -> String {
        if let Some((notice, _)) = self.notice.as_ref().filter(|(_, since)| since.elapsed() < NOTICE_TIME) {
            return format!(" {}", crate::render::plain(notice));
        }
        let is_running = !self.live.report.outcome.finished && !self.live.report.outcome.left_running;
        let silence = self.file.as_deref().and_then(|file| last_written(file)?.elapsed().ok());
        let age = match (silence, self.read_at.elapsed().as_secs_f64()) {
            _ if !is_running => None,
            (Some(silence), _) if silence > SILENCE => {
                Some(format!("nothing written for {}", units::duration(silence.as_secs_f64())))
            }
            (_, seconds @ 5.0..) => Some(format!("read {} ago", units::duration(seconds))),
            _ => None,
        };
        let keys = [
            (true, "q quit"),
            (is_running && self.file.is_some(), "w walk now"),
            (self.live.processes.len() > 1, "Tab process"),
            (has_more, "↓ more"),
        ];
        let shown = keys.into_iter().filter_map(|(applies, key)| applies.then_some(key)).chain(age.as_deref());
        format!(" {}", shown.collect::<Vec<_>>().join("   "))
    }

    /// A page's only escape codes are those of its own styles, each of which is followed by a reset.
    fn text(&self, page: &str) -> Text<'static> {
        let line = |line: &str| {
            let (mut pieces, mut style) = (line.split("\x1b["), Style::new());
            let mut spans = vec![Span::raw(pieces.next().unwrap_or_default().to_owned())];
            for (code, text) in pieces.filter_map(|piece| piece.split_once('m')) {
                style = match code.parse::<u8>() {
                    Ok(1) => style.bold(),
                    Ok(2) => style.dim(),
                    Ok(colour @ 30..=37) if self.is_coloured => style.fg(Color::Indexed(colour - 30)),
                    Ok(30..=37) => style,
                    _ => Style::new(),
                };
                spans.push(Span::styled(text.to_owned(), style));
            }
            Line::from(spans)
        };
        page.lines().map(line).collect()
    }
}
