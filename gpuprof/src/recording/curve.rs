//! GPU memory over a whole run, in a size that does not grow with its length.
//! A tag here is part of the format.

use prost::Message;

const MAX_POINTS: usize = 256;
const UNKNOWN: i64 = -1;

/// Peak GPU memory over time, from time zero. A later one of the same device replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Curve {
    /// The GPU whose memory NVML reported. `None` for the job's traced allocations on all of them.
    #[prost(uint32, optional, tag = "1")]
    pub device: Option<u32>,
    /// The time that each point covers.
    #[prost(uint64, tag = "2")]
    pub step: u64,
    /// The most bytes in each step, or -1 if it has no reading.
    #[prost(sint64, repeated, tag = "3")]
    pub peaks: Vec<i64>,
}

impl Curve {
    /// The peak of each step in bytes, if it has a reading.
    pub fn points(&self) -> impl Iterator<Item = Option<u64>> + Clone {
        self.peaks.iter().map(|&peak| peak.try_into().ok())
    }

    pub(super) fn add(&mut self, time: u64, bytes: u64) {
        while time / self.step >= MAX_POINTS as u64 {
            self.peaks =
                self.peaks.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
            self.step *= 2;
        }
        let index = (time / self.step) as usize;
        self.peaks.resize(self.peaks.len().max(index + 1), UNKNOWN);
        self.peaks[index] = self.peaks[index].max(bytes.try_into().unwrap_or(i64::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::SECOND;

    #[test]
    fn a_month_fits_in_few_points_and_keeps_its_peak_in_place() {
        const MONTH: u64 = 30 * 86_400;
        let mut curve = Curve { step: SECOND, ..Curve::default() };
        for second in (0..MONTH).step_by(7) {
            curve.add(second * SECOND, if second == 700_000 { 1 << 40 } else { second });
        }
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&curve.peaks.len()));
        assert_eq!(curve.peaks.remove((700_000 * SECOND / curve.step) as usize), 1 << 40);
        assert!(curve.peaks.is_sorted() && curve.peaks[curve.peaks.len() - 1] as u64 > MONTH - 8);
    }
}
