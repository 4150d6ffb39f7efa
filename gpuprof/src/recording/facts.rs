//! What `ps` learns of a process. It is shown, and never written to a recording.

use super::Visibility;

/// What could not be read is `None`.
#[derive(Default)]
pub struct ProcessFacts {
    pub user: Option<String>,
    /// With its values masked.
    pub command: Option<Vec<String>>,
    pub age_seconds: Option<u64>,
    pub folder: Option<String>,
    /// Its id. `None` also outside a container.
    pub container: Option<String>,
    /// `None` also if it is no notebook's kernel.
    pub notebook: Option<String>,
    pub visibility: Option<Visibility>,
    /// Why some of these could not be read, and what would help.
    pub shortfall: Option<String>,
}
