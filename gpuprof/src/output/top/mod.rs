//! What `top` shows: a screen to steer by keyboard, or plain text now and then.

mod columns;
mod display;
mod gauges;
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

pub use super::labels::view as view_name;
