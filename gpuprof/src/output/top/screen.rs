//! The screen's state, and how each key changes it.

use std::sync::Arc;

use ratatui::crossterm::event::KeyCode;

use crate::{
    analysis::live::{Grouping, LiveSnapshot, Query, Row, RowSubject, VIEWS},
    recording::{Activity, Stack},
};

/// What is under the GPU panels.
pub enum Page {
    Table,
    Stack(RowSubject, (Stack, Activity)),
    Notes,
    Keys,
}

pub struct Screen {
    pub query: Query,
    /// The grouping to go back to, from the lines of one process or thread.
    pub outer_grouping: Option<Grouping>,
    pub page: Page,
    pub is_paused: bool,
    /// `None` in the first second.
    pub snapshot: Option<Arc<LiveSnapshot>>,
    pub rows: Vec<Row>,
    /// The row that the cursor follows as the order changes. Without one, it stays at the top.
    pub selected: Option<RowSubject>,
    /// The first row, or line of another page, that is visible, and how many fit.
    pub first_row: usize,
    pub first_line: usize,
    pub height: usize,
}

impl Screen {
    pub fn new(query: Query) -> Self {
        Self {
            query,
            outer_grouping: None,
            page: Page::Table,
            is_paused: false,
            snapshot: None,
            rows: Vec::new(),
            selected: None,
            first_row: 0,
            first_line: 0,
            height: 0,
        }
    }

    pub fn update(&mut self, snapshot: Arc<LiveSnapshot>) {
        let is_known = self
            .snapshot
            .as_ref()
            .is_some_and(|shown| self.is_paused || Arc::ptr_eq(shown, &snapshot));
        if !is_known {
            self.snapshot = Some(snapshot);
            self.rank();
        }
    }

    pub fn rank(&mut self) {
        self.rows =
            self.snapshot.as_ref().map(|snapshot| snapshot.rank(&self.query)).unwrap_or_default();
    }

    pub fn cursor(&self) -> usize {
        self.rows.iter().position(|row| Some(&row.subject) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn row_of(&self, key: &RowSubject) -> Option<&Row> {
        self.rows.iter().find(|row| row.subject == *key)
    }

    pub fn press(&mut self, key: KeyCode) {
        use KeyCode::*;
        let before = self.query;
        let page_height = self.height.max(1) as isize;
        match key {
            Up | Char('k') => self.go_down(-1),
            Down | Char('j') => self.go_down(1),
            PageUp => self.go_down(-page_height),
            PageDown => self.go_down(page_height),
            Home => self.go_down(isize::MIN),
            End => self.go_down(isize::MAX),
            Left => self.go_right(-1),
            Right => self.go_right(1),
            Char(digit @ '1'..='9')
                if let Some(&view) = VIEWS.get(digit as usize - '1' as usize) =>
            {
                (self.query.view, self.page) = (view, Page::Table);
            }
            Tab | Char('g') => self.regroup(1),
            BackTab => self.regroup(-1),
            Enter if matches!(self.page, Page::Table) => self.open(),
            Enter | Esc | Backspace => self.go_back(),
            Char('a') => self.query.is_all_time ^= true,
            Char('i') => {
                self.query.is_innermost ^= true;
                (self.query.grouping, self.page) = (Grouping::Line, Page::Table);
            }
            Char(' ' | 'p') => self.is_paused ^= true,
            Char('n') => self.toggle(Page::Notes),
            Char('?' | 'h') | F(1) => self.toggle(Page::Keys),
            _ => {}
        }
        if self.query != before {
            self.rank();
        }
    }

    fn go_down(&mut self, steps: isize) {
        if !matches!(self.page, Page::Table) {
            return self.first_line = self.first_line.saturating_add_signed(steps);
        }
        let last = self.rows.len().saturating_sub(1);
        let cursor = self.cursor().saturating_add_signed(steps).min(last);
        self.selected = self.rows.get(cursor).filter(|_| cursor > 0).map(|row| row.subject.clone());
    }

    fn go_right(&mut self, steps: isize) {
        let Page::Stack(key, shown) = &self.page else {
            return (self.query.view, self.page) =
                (cycle(&VIEWS, self.query.view, steps), Page::Table);
        };
        let stacks = self.row_of(key).into_iter().flat_map(|row| row.stacks());
        let stacks = Vec::from_iter(stacks.map(|(stack, activity, _)| (stack.clone(), activity)));
        self.page = Page::Stack(key.clone(), cycle(&stacks, shown.clone(), steps));
        self.first_line = 0;
    }

    fn regroup(&mut self, steps: isize) {
        let order = [Grouping::Line, Grouping::Process, Grouping::Thread];
        self.query.grouping = cycle(&order, self.query.grouping, steps);
        self.page = Page::Table;
    }

    fn open(&mut self) {
        let Some(row) = self.rows.get(self.cursor()) else { return };
        if let RowSubject::Owner(owner) = row.subject {
            self.outer_grouping.get_or_insert(self.query.grouping);
            (self.query.only, self.query.grouping) = (Some(owner), Grouping::Line);
        } else if let Some(&(stack, activity, _)) = row.stacks().first() {
            self.page = Page::Stack(row.subject.clone(), (stack.clone(), activity));
            self.first_line = 0;
        }
    }

    fn go_back(&mut self) {
        if !matches!(self.page, Page::Table) {
            self.page = Page::Table;
        } else if let Some(grouping) = self.outer_grouping.take() {
            self.selected = self.query.only.take().map(RowSubject::Owner);
            self.query.grouping = grouping;
        }
    }

    fn toggle(&mut self, page: Page) {
        let is_open = std::mem::discriminant(&self.page) == std::mem::discriminant(&page);
        (self.page, self.first_line) = (if is_open { Page::Table } else { page }, 0);
    }
}

/// The item `steps` after `present`, wrapping around. The first, if `present` is not among them.
fn cycle<T: Clone + PartialEq>(all: &[T], present: T, steps: isize) -> T {
    let index = all.iter().position(|item| *item == present);
    let next = index.map_or(0, |index| (index as isize + steps).rem_euclid(all.len() as isize));
    all.get(next as usize).cloned().unwrap_or(present)
}
