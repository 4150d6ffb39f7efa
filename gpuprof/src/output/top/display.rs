//! The threads that show snapshots and read keys. Nothing waits for them, as a terminal can block.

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
    analysis::live::{LiveSnapshot, Query, WINDOW},
    recording::SECOND,
};

/// How often to check whether gpuprof is in the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Keys beyond these are dropped while the terminal is blocked.
const MAX_EVENTS: usize = 256;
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
    snapshot: Mutex<Option<Arc<LiveSnapshot>>>,
    /// The text to print at exit. It is set after the last snapshot.
    ending: OnceLock<String>,
    events: SyncSender<Event>,
    /// The user has quit, or nothing can be shown any more.
    pub quit: Notify,
    pub done: Notify,
    pub failure: OnceLock<io::Error>,
}

impl Display {
    pub fn start(query: Query, has_screen: bool) -> io::Result<Arc<Self>> {
        let (events, inbox) = sync_channel(MAX_EVENTS);
        let display = Arc::new(Self {
            snapshot: Mutex::default(),
            ending: OnceLock::new(),
            events,
            quit: Notify::new(),
            done: Notify::new(),
            failure: OnceLock::new(),
        });
        terminal::restore_on_panic();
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
            if let Err(error) = last_query.and_then(|query| this.print_totals(query)) {
                let _ = this.failure.set(error);
            }
            this.quit.notify_one();
            this.done.notify_one();
        })?;
        Ok(display)
    }

    pub fn show(&self, snapshot: LiveSnapshot) {
        let mut latest = self.snapshot.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = Some(Arc::new(snapshot));
        self.send(Event::Changed);
    }

    pub fn end(&self, closing_text: String) {
        let _ = self.ending.set(closing_text);
        self.send(Event::Changed);
    }

    pub fn send(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    fn snapshot(&self) -> Option<Arc<LiveSnapshot>> {
        self.snapshot.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn run_screen(&self, query: Query, inbox: &Receiver<Event>) -> io::Result<Query> {
        let mut screen = Screen::new(query);
        let mut terminal = None;
        while self.ending.get().is_none() {
            if terminal.is_none() && !terminal::is_in_background() {
                terminal = Some(Terminal::take()?);
            }
            if let Some(terminal) = &mut terminal {
                self.snapshot().into_iter().for_each(|snapshot| screen.update(snapshot));
                terminal.draw(|frame| layout::draw(&mut screen, frame))?;
            }
            let timeout = if terminal.is_some() { Duration::MAX } else { POLL_INTERVAL };
            for event in inbox.recv_timeout(timeout).into_iter().chain(inbox.try_iter()) {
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
            if let Some(snapshot) = self.snapshot().filter(|snapshot| snapshot.now() >= due) {
                due = snapshot.now() - snapshot.now() % SECOND + WINDOW;
                writeln!(stdout(), "{}", plain::text(&snapshot, &query, PLAIN_WIDTH))?;
            }
        }
        Ok(query)
    }

    fn print_totals(&self, query: Query) -> io::Result<()> {
        let query = Query { is_all_time: true, ..query };
        let width = terminal::width();
        let totals = self
            .snapshot()
            .map(|snapshot| plain::text(&snapshot, &query, width.unwrap_or(PLAIN_WIDTH)));
        writeln!(
            stdout(),
            "{}{}",
            totals.unwrap_or_default(),
            self.ending.get().map_or("", String::as_str)
        )
    }

    /// Quitting is handled here, so that it works while drawing is blocked.
    fn read_keys(&self) {
        loop {
            // What is typed while gpuprof does not have the terminal is for the shell.
            if !terminal::is_active() {
                thread::sleep(POLL_INTERVAL);
                continue;
            }
            let event = event::poll(POLL_INTERVAL)
                .and_then(|is_ready| is_ready.then(event::read).transpose());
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
