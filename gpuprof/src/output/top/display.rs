//! The threads that show boards and read keys. Nothing waits for them, as a terminal can block.

use std::{
    io::{self, Write, stdout},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use tokio::sync::Notify;

use super::{
    layout, plain,
    screen::Screen,
    terminal::{self, Terminal},
};
use crate::{
    analysis::live::{Board, Query, WINDOW},
    recording::SECOND,
};

/// How soon it is noticed that the terminal is ours again, or no longer.
const GLANCE: Duration = Duration::from_millis(100);
/// Keys beyond these are dropped while the terminal is blocked.
const MOST_EVENTS: usize = 256;
/// Wide enough for all columns and long names.
const PLAIN_WIDTH: usize = 200;

pub enum Event {
    Changed,
    Key(KeyCode),
    Suspend,
    /// Something else may have used the terminal.
    Redraw,
}

pub struct Display {
    /// Only the latest is kept.
    board: Mutex<Option<Arc<Board>>>,
    /// The last words, once the last board is there.
    ending: OnceLock<String>,
    events: SyncSender<Event>,
    /// The user has quit, or nothing can be shown any more.
    pub quit: Notify,
    pub done: Notify,
    pub failure: OnceLock<io::Error>,
}

impl Display {
    pub fn start(query: Query, has_screen: bool) -> io::Result<Arc<Self>> {
        let (events, inbox) = sync_channel(MOST_EVENTS);
        let display = Arc::new(Self {
            board: Mutex::default(),
            ending: OnceLock::new(),
            events,
            quit: Notify::new(),
            done: Notify::new(),
            failure: OnceLock::new(),
        });
        terminal::give_back_at_panic();
        if has_screen {
            let display = display.clone();
            thread::Builder::new().name("keys".into()).spawn(move || display.read_keys())?;
        }
        let this = display.clone();
        thread::Builder::new().name("display".into()).spawn(move || {
            let last_query = if has_screen {
                this.run_screen(query, &inbox)
            } else {
                this.run_plain(query, &inbox)
            };
            if let Err(error) = last_query.and_then(|query| this.sum_up(query)) {
                let _ = this.failure.set(error);
            }
            this.quit.notify_one();
            this.done.notify_one();
        })?;
        Ok(display)
    }

    pub fn show(&self, board: Board) {
        let mut latest = self.board.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = Some(Arc::new(board));
        self.send(Event::Changed);
    }

    pub fn end(&self, last_words: String) {
        let _ = self.ending.set(last_words);
        self.send(Event::Changed);
    }

    pub fn send(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    fn board(&self) -> Option<Arc<Board>> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn run_screen(&self, query: Query, inbox: &Receiver<Event>) -> io::Result<Query> {
        let mut screen = Screen::new(query);
        let mut terminal = None;
        while self.ending.get().is_none() {
            if terminal.is_none() && !terminal::is_in_background() {
                terminal = Some(Terminal::take()?);
            }
            if let Some(terminal) = &mut terminal {
                self.board().into_iter().for_each(|board| screen.update(board));
                terminal.draw(|frame| layout::draw(&mut screen, frame))?;
            }
            let patience = if terminal.is_some() { Duration::MAX } else { GLANCE };
            for event in inbox.recv_timeout(patience).into_iter().chain(inbox.try_iter()) {
                match event {
                    Event::Changed => {}
                    Event::Key(key) => screen.press(key),
                    Event::Redraw => terminal = None,
                    Event::Suspend => {
                        terminal = None;
                        terminal::suspend()?;
                    }
                }
            }
        }
        Ok(screen.query)
    }

    fn run_plain(&self, query: Query, inbox: &Receiver<Event>) -> io::Result<Query> {
        let mut due = WINDOW;
        while inbox.recv().is_ok() && self.ending.get().is_none() {
            if let Some(board) = self.board().filter(|board| board.now() >= due) {
                due = board.now() - board.now() % SECOND + WINDOW;
                writeln!(stdout(), "{}", plain::text(&board, &query, PLAIN_WIDTH))?;
            }
        }
        Ok(query)
    }

    fn sum_up(&self, query: Query) -> io::Result<()> {
        let query = Query { is_all_time: true, ..query };
        let width = terminal::width();
        let totals = self.board().map(|it| plain::text(&it, &query, width.unwrap_or(PLAIN_WIDTH)));
        writeln!(
            stdout(),
            "{}{}",
            totals.unwrap_or_default(),
            self.ending.get().map_or("", |it| it)
        )
    }

    /// Quitting is handled here, so that it works while drawing is blocked.
    fn read_keys(&self) {
        loop {
            // What is typed while gpuprof does not have the terminal is for the shell.
            if !terminal::is_taken() {
                thread::sleep(GLANCE);
                continue;
            }
            let event =
                event::poll(GLANCE).and_then(|is_ready| is_ready.then(event::read).transpose());
            match event {
                Ok(None) => {}
                Ok(Some(event::Event::Key(key))) => self.press(key),
                Ok(Some(_)) => self.send(Event::Changed),
                Err(_) => return self.quit.notify_one(),
            }
        }
    }

    fn press(&self, key: KeyEvent) {
        match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, KeyCode::Char('c')) | (false, KeyCode::Char('q' | 'Q')) => {
                self.quit.notify_one();
            }
            (true, KeyCode::Char('z')) => self.send(Event::Suspend),
            (true, KeyCode::Char('l')) => self.send(Event::Redraw),
            (true, _) => {}
            (false, code) => self.send(Event::Key(code)),
        }
    }
}
