//! What is on the screen, and what the user has chosen there.

use std::sync::Arc;

use crate::{
    analysis::live::{Board, Grouping, Query, Row, Subject},
    recording::{Activity, Stack},
};

/// What is under the gauges.
pub enum Page {
    Table,
    Stack(Subject, (Stack, Activity)),
    Notes,
    Keys,
}

pub struct Screen {
    pub query: Query,
    /// The grouping to go back to, from the lines of one process or thread.
    pub wider: Option<Grouping>,
    pub page: Page,
    pub is_paused: bool,
    /// `None` in the first second.
    pub board: Option<Arc<Board>>,
    pub rows: Vec<Row>,
    /// The row that the cursor follows as the order changes. Without one, it stays at the top.
    pub chosen: Option<Subject>,
    /// The first row, or line of another page, that is in sight, and how many fit.
    pub first_row: usize,
    pub first_line: usize,
    pub height: usize,
}

impl Screen {
    pub fn new(query: Query) -> Self {
        Self {
            query,
            wider: None,
            page: Page::Table,
            is_paused: false,
            board: None,
            rows: Vec::new(),
            chosen: None,
            first_row: 0,
            first_line: 0,
            height: 0,
        }
    }

    pub fn update(&mut self, board: Arc<Board>) {
        let is_known =
            self.board.as_ref().is_some_and(|it| self.is_paused || Arc::ptr_eq(it, &board));
        if !is_known {
            self.board = Some(board);
            self.rank();
        }
    }

    pub fn rank(&mut self) {
        self.rows = self.board.as_ref().map(|board| board.rank(&self.query)).unwrap_or_default();
    }

    pub fn cursor(&self) -> usize {
        self.rows.iter().position(|row| Some(&row.subject) == self.chosen.as_ref()).unwrap_or(0)
    }

    pub fn row_of(&self, subject: &Subject) -> Option<&Row> {
        self.rows.iter().find(|row| row.subject == *subject)
    }
}
