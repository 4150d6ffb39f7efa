//! What `top` shows: a screen to steer by keyboard, or plain text now and then.

mod columns;
mod display;
mod gpu_panel;
mod layout;
mod pages;
mod plain;
mod screen;
mod status;
mod steps;
mod style;
mod table;
mod terminal;

pub use display::{Display, Event};
pub use terminal::{is_usable, leave_raw_mode, unblock};
