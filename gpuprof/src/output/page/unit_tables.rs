//! The tables of units, as the page's `format.js` takes them.

use serde_json::{Value, json};

use crate::units::{BYTE_UNITS, TIME_UNITS, Unit};

pub fn to_json() -> Value {
    let row = |unit: &Unit| {
        json!({
            "from": unit.from,
            "name": unit.name,
            "size": unit.size,
            "decimals": unit.decimals,
            "pads": unit.pads,
            "roundsUp": unit.rounds_up,
        })
    };
    let table = |units: &[Unit]| Value::from_iter(units.iter().map(row));
    json!({ "time": table(TIME_UNITS), "bytes": table(BYTE_UNITS) })
}

#[cfg(test)]
mod tests {
    use std::{io::Seek, process::Command};

    use super::*;
    use crate::{tools, units};

    const FORMAT_ALL: &str = r#"
        import { readFileSync } from "node:fs";
        const { units, amounts } = JSON.parse(readFileSync(0, "utf8"));
        setUnits(units);
        for (const amount of amounts) {
          console.log(`${timeText(amount / 1e9)}|${bytesText(amount)}|${grouped(amount)}`);
        }"#;

    /// Both sides of each row's start and of its rounding ties, then random ones of all magnitudes.
    fn amounts() -> Vec<u64> {
        let mut amounts = Vec::new();
        for unit in TIME_UNITS.iter().chain(BYTE_UNITS) {
            let half_steps = 2 * 10u64.pow(unit.decimals.into());
            let first = unit.from * half_steps / unit.size;
            let ties = (first..first + 100).map(|step| step * unit.size / half_steps);
            for edge in ties.chain([unit.from]) {
                amounts.extend(edge.saturating_sub(1)..=edge + 1);
            }
        }
        let mut random = fastrand::Rng::with_seed(0);
        amounts.extend((0..10_000).map(|index| random.u64(..1 << (index % 50))));
        amounts
    }

    #[test]
    fn the_page_formats_numbers_as_the_terminal_does() {
        let Some(node) = tools::tool("node/bin/node") else { return };
        let amounts = amounts();
        let mut input = tempfile::tempfile().unwrap();
        let data = json!({ "units": to_json(), "amounts": amounts });
        serde_json::to_writer(std::io::BufWriter::new(&input), &data).unwrap();
        input.rewind().unwrap();

        let script = [include_str!("script/format.js"), FORMAT_ALL].concat();
        let mut node = Command::new(node);
        let output =
            node.args(["--input-type=module", "-e", &script]).stdin(input).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let shown = String::from_utf8(output.stdout).unwrap();
        assert_eq!(shown.lines().count(), amounts.len());
        for (amount, shown) in amounts.into_iter().zip(shown.lines()) {
            let expected = [units::time, units::bytes, units::grouped].map(|write| write(amount));
            assert_eq!(shown, expected.join("|"));
        }
    }
}
