//! Lays the screen out from its edges inwards. The smaller it is, the more is left out.

use ratatui::{
    Frame,
    layout::{Margin, Rect},
    style::Stylize,
    text::{Line, Span, Text},
};

use super::{
    gpu_panel::{self, PANEL_HEIGHT, PANEL_WIDTH},
    pages,
    screen::{Page, Screen},
    status, steps,
    style::{ACCENT, ALARM, justified, text},
    table::{self, Table},
};
use crate::{
    analysis::live::{LiveSnapshot, VIEWS},
    output::labels,
    text::{truncated, wrapped},
};

/// What the tabs, the heading and a few rows need. All else gives way to them.
const TABLE_HEIGHT: u16 = 5;
/// From this height on, there is room for empty lines.
const SPACIOUS_HEIGHT: u16 = 28;
const MAX_NOTES: usize = 2;

/// The part of the screen that is still free.
struct FreeArea<'a, 'b> {
    frame: &'a mut Frame<'b>,
    free: Rect,
}

impl FreeArea<'_, '_> {
    fn spare(&self) -> u16 {
        self.free.height.saturating_sub(TABLE_HEIGHT)
    }

    fn take(&mut self, height: u16) -> Rect {
        let area = Rect { height: height.min(self.free.height), ..self.free };
        self.free = Rect { y: area.bottom(), height: self.free.height - area.height, ..self.free };
        area
    }

    fn above(&mut self, line: impl Into<Line<'static>>) {
        let area = self.take(1);
        self.frame.render_widget(line.into(), area);
    }

    fn below(&mut self, line: impl Into<Line<'static>>) {
        if self.free.height > 1 {
            self.free.height -= 1;
            self.frame
                .render_widget(line.into(), Rect { y: self.free.bottom(), height: 1, ..self.free });
        }
    }
}

pub fn draw(screen: &mut Screen, frame: &mut Frame<'_>) {
    let whole = frame.area();
    let free = whole.inner(Margin::new((whole.width >= 60).into(), 0));
    let mut space = FreeArea { frame, free };
    let width = usize::from(free.width);
    let Some(snapshot) = screen.snapshot.clone() else {
        return space.above("Collecting the first second of data… q quits.".dim());
    };
    space.below(help(screen, width));
    if space.spare() > 0 {
        space.above(title(screen, &snapshot, width));
    }
    let notes = status::notes(&snapshot, &screen.query);
    let is_repeated = matches!(screen.page, Page::Notes);
    let count = if is_repeated { 0 } else { MAX_NOTES.min(usize::from(space.spare().div_ceil(4))) };
    for note in notes.iter().take(count).rev() {
        let line = Line::from(truncated(note, width));
        space.below(if status::is_loss(note) { line.fg(ALARM) } else { line.italic() });
    }
    draw_gpus(&mut space, &snapshot);
    if let Some([time, rest]) = steps::parts(&snapshot, &screen.query).filter(|_| space.spare() > 0)
    {
        let rest = truncated(&rest, width.saturating_sub(time.chars().count() + 1));
        space.above(vec![time.bold(), " ".into(), rest.into()]);
    }
    draw_verdict(&mut space, &snapshot);
    if whole.height >= SPACIOUS_HEIGHT {
        space.take(1);
    }
    if space.free.height > 2 {
        space.above(tabs(screen, &snapshot, width));
    }
    if whole.height >= SPACIOUS_HEIGHT {
        space.take(1);
    }
    let (title, lines) = match &screen.page {
        Page::Table => return draw_table(screen, space, &snapshot),
        Page::Stack(key, stack) => {
            pages::stack(&snapshot, &screen.query, (key, screen.row_of(key)), stack)
        }
        Page::Notes => pages::notes(&snapshot, &screen.query, width),
        Page::Keys => pages::keys(),
    };
    space.above(title);
    screen.height = space.free.height.into();
    screen.first_line = screen.first_line.min(lines.len().saturating_sub(screen.height));
    if let more @ 1.. = lines.len().saturating_sub(screen.first_line + screen.height) {
        space.below(format!("    ↓ {} more", more + 1).dim());
    }
    space
        .frame
        .render_widget(Text::from_iter(lines.into_iter().skip(screen.first_line)), space.free);
}

fn draw_table(screen: &mut Screen, mut space: FreeArea<'_, '_>, snapshot: &LiveSnapshot) {
    let width = usize::from(space.free.width);
    if screen.rows.is_empty() {
        let why = table::why_empty(snapshot, &screen.query);
        return wrapped(&why, width, "", "")
            .into_iter()
            .for_each(|line| space.above(line.italic()));
    }
    let table = Table::new(snapshot, &screen.query, &screen.rows, width, true);
    if space.free.height > 1 {
        space.above(table.heading());
    }
    let cursor = screen.cursor();
    let height = usize::from(space.free.height).max(1);
    let first = screen.first_row.min(screen.rows.len().saturating_sub(height));
    let first = first.clamp((cursor + 1).saturating_sub(height), cursor);
    for (index, row) in screen.rows.iter().enumerate().skip(first).take(height) {
        space.above(table.row(row, index == cursor));
    }
    (screen.first_row, screen.height) = (first, height);
}

fn title(screen: &Screen, snapshot: &LiveSnapshot, width: usize) -> Line<'static> {
    let mut right = Line::from(status::clock(snapshot.now()).dim());
    if screen.is_paused {
        right.spans.splice(..0, [" paused ".fg(ALARM).reversed().bold(), " ".into()]);
    }
    let name = "gpuprof top  ";
    let job =
        truncated(&status::job(snapshot), width.saturating_sub(name.len() + right.width() + 2));
    justified(Line::from(vec![name.fg(ACCENT).bold(), job.into()]), right, width)
}

fn tabs(screen: &Screen, snapshot: &LiveSnapshot, width: usize) -> Line<'static> {
    let tab = |(index, view)| match format!(" {} ", labels::view(view)) {
        name if view == screen.query.view => vec![name.fg(ACCENT).reversed().bold()],
        name if width < 100 => vec![name.dim()],
        name => vec![format!(" {}", index + 1).dim(), name.into()],
    };
    let all = Line::from_iter(VIEWS.into_iter().enumerate().flat_map(tab));
    let mut scope = Line::from(status::period(&screen.query).bold());
    if let Some(owner) = screen.query.only {
        let only = truncated(&format!("only {}", status::owner(snapshot, owner)), width / 2);
        scope.spans.splice(..0, [only.fg(ACCENT).bold(), ", ".into()]);
    }
    let fits = all.width() + scope.width() < width;
    justified(if fits { all } else { tab((0, screen.query.view)).into() }, scope, width)
}

/// As many keys as fit, and always those for quitting and for help.
fn help(screen: &Screen, width: usize) -> Line<'static> {
    let query = &screen.query;
    let mut keys = match screen.page {
        Page::Table => vec![
            ("←→", "view"),
            ("Tab", "group"),
            ("Enter", if query.grouping == Default::default() { "stack" } else { "its lines" }),
            ("a", if query.is_all_time { "recent" } else { "all time" }),
            ("i", if query.is_innermost { "own lines" } else { "innermost" }),
            ("Space", if screen.is_paused { "resume" } else { "pause" }),
            ("n", "notes"),
        ],
        Page::Stack(..) => vec![("←→", "other stacks"), ("↑↓", "scroll")],
        Page::Notes | Page::Keys => vec![("↑↓", "scroll")],
    };
    if query.only.is_some() || !matches!(screen.page, Page::Table) {
        keys.insert(0, ("Esc", "back"));
    }
    let spans = |(key, does): (&'static str, &str)| [key.bold(), format!(" {does}  ").dim()];
    let last = Line::from_iter([("q", "quit"), ("?", "keys")].into_iter().flat_map(spans));
    let mut used = last.width();
    let fits = |spans: &[Span<'_>; 2]| {
        used += spans[0].width() + spans[1].width();
        used <= width + 2
    };
    keys.into_iter().map(spans).take_while(fits).flatten().chain(last.spans).collect()
}

/// With a GPU, its rows are reserved even while there is no verdict, so that the table does not jump.
fn draw_verdict(space: &mut FreeArea<'_, '_>, snapshot: &LiveSnapshot) {
    let verdict = status::verdict(snapshot);
    if verdict.is_none() && snapshot.gauges.is_empty() {
        return;
    }
    let [title, text, finding] = verdict.unwrap_or_default();
    let width = usize::from(space.free.width);
    let mut used = title.len();
    let sentence = String::from_iter(text.split_inclusive(". ").take_while(|sentence| {
        used += sentence.len();
        used < width
    }));
    let lines = [
        Line::from(vec![title.bold(), " ".into(), sentence.into()]),
        truncated(&finding, width).fg(ACCENT).into(),
    ];
    let room = usize::from(space.spare().div_ceil(3));
    lines.into_iter().take(room).for_each(|line| space.above(line));
}

fn draw_gpus(space: &mut FreeArea<'_, '_>, snapshot: &LiveSnapshot) {
    let width = space.free.width;
    let count = snapshot.gauges.len();
    let room = usize::from(space.spare().min(space.free.height / 2));
    if let Some(why) = gpu_panel::why_none(snapshot) {
        let lines = wrapped(&text(why).content, width.into(), "", "");
        lines.into_iter().take(room).for_each(|line| space.above(line.italic()));
    } else if width >= PANEL_WIDTH && count * usize::from(PANEL_HEIGHT) <= room {
        for gpu in &snapshot.gauges {
            let area = space.take(PANEL_HEIGHT);
            gpu_panel::draw_panel(space.frame, area, gpu);
        }
    } else {
        let shown = if count > room && room > 1 { room - 1 } else { room };
        for gpu in snapshot.gauges.iter().take(shown) {
            space.above(gpu_panel::line(gpu, width >= 60, width.into()));
        }
        if count > room && shown < room {
            space.above(
                format!("and {} more GPUs, which a taller window shows", count - shown).dim(),
            );
        }
    }
}
