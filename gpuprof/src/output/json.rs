//! JSON that is safe to print.

use serde_json::Value;

/// JSON allows DEL and the C1 controls as they are, and a terminal would obey some of them.
pub fn inert_json(value: &Value) -> String {
    let escape = |character: char| match character.is_control() && character != '\n' {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.into(),
    };
    format!("{value:#}\n").chars().map(escape).collect()
}
