//! What `top` shows: a screen to steer by keyboard, or plain text now and then.

mod columns;
mod display;
mod gauges;
mod keys;
mod layout;
mod pages;
mod plain;
mod screen;
mod status;
mod style;
mod table;
mod terminal;

pub use display::{Display, Event};
pub use terminal::{give_up, is_usable, unblock};

use crate::analysis::View;

/// As `--view` takes it.
pub fn view_name(view: View) -> String {
    clap::ValueEnum::to_possible_value(&view).map(|it| it.get_name().into()).unwrap_or_default()
}
