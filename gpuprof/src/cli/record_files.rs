//! What `record` writes.

use std::{
    fs::File,
    io::{BufReader, Seek},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};

use super::{
    flight::Flight,
    outputs::{Replacement, unwritable},
    quoted,
    stem::{Claim, Stem},
};
use crate::{
    analysis::{Profile, Report, View},
    capture,
    output::{
        folded::Folded,
        report::{self, About, Length},
        summary,
    },
    problem::Problem,
    recording::{self, Record, SECOND, Writer},
    units::grouped,
};

/// Totals grow with each thread that there ever was. Past this, they are made only at the end.
const MOST_ENDED_THREADS: usize = 4096;

/// The two files of a recording, and the totals that the second is made from.
pub struct Files {
    recording_path: PathBuf,
    recording: Writer<File>,
    flight: Option<Flight>,
    folded_path: PathBuf,
    folded: File,
    profile: Profile,
    ended_threads: usize,
    seconds: u64,
}

impl Files {
    /// With a `window`, only that much of the latest time is kept.
    pub fn create(
        stem: &Stem,
        shows_native: bool,
        window: Option<u64>,
    ) -> Result<(Replacement, Self)> {
        let Claim { replacement, paths: [recording_path, folded_path], files: [recording, folded] } =
            capture::as_invoker(|| stem.claim())??;
        let mut recording = match Writer::new(recording) {
            Ok(writer) => writer,
            Err(error) => {
                capture::as_invoker(|| replacement.undo())?;
                return Err(unwritable(&recording_path, &error).into());
            }
        };
        let flight = window.map(|window| Flight::new(&recording_path, window, &mut recording));
        let (profile, ended_threads, seconds) = (empty_profile(shows_native), 0, 0);
        Ok((
            replacement,
            Self {
                recording_path,
                recording,
                flight,
                folded_path,
                folded,
                profile,
                ended_threads,
                seconds,
            },
        ))
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        let kept_totals = self.keeps_totals();
        for record in records {
            let written = match &mut self.flight {
                Some(flight) => flight.write(record, &mut self.recording),
                None => self.recording.write(record),
            };
            written.map_err(|error| unwritable(&self.recording_path, &error))?;
            match record {
                Record::Thread(thread) if thread.end.is_some() => self.ended_threads += 1,
                Record::Checkpoint(checkpoint) => self.seconds = checkpoint.time / SECOND,
                _ => {}
            }
            if kept_totals {
                self.profile.add(record);
            }
        }
        match self.keeps_totals() {
            true => self.profile.prune(),
            false => self.profile = empty_profile(self.profile.shows_native),
        }
        Ok(())
    }

    pub fn progress(&self) -> String {
        match self.keeps_totals() {
            true => summary::progress(&self.profile),
            false if self.flight.is_some() => format!("{} s, keeping the latest", self.seconds),
            false => format!(
                "{} s, {} threads have come and gone",
                self.seconds,
                grouped(self.ended_threads as u64)
            ),
        }
    }

    fn keeps_totals(&self) -> bool {
        self.flight.is_none() && self.ended_threads <= MOST_ENDED_THREADS
    }

    fn read_back(&mut self) -> Result<()> {
        let name = quoted(&self.recording_path);
        if self.flight.is_none() {
            say!(
                "{name} is complete. Reading it back, as it has too many threads to keep totals of."
            );
        }
        self.recording.file.rewind()?;
        let damage = recording::read(BufReader::new(&self.recording.file), |record| {
            self.profile.add(&record);
            if matches!(record, Record::Segment(_)) {
                self.profile.prune();
            }
        });
        self.profile.prune();
        ensure!(
            matches!(damage, Ok(None)),
            Problem::new(
                format!("cannot read {name} back"),
                "it has changed, or its disk fails",
                format!("gpuprof report {name}")
            )
        );
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        if !self.keeps_totals() {
            self.read_back()?;
        }
        self.profile.finish();
        let mut folded = Folded::default();
        folded.add_view(&self.profile, View::Time);
        folded.write(&self.folded).map_err(|error| unwritable(&self.folded_path, &error))?;
        let _ = fcntl_lock(&self.recording.file, FlockOperation::Unlock);
        Ok(())
    }

    pub fn summary(&self) -> String {
        let (recording, folded) = (quoted(&self.recording_path), quoted(&self.folded_path));
        let report = Report::new(&self.profile);
        let files = report::Files {
            read: vec![About::new(&self.profile, recording.clone())],
            left_out: Vec::new(),
        };
        let summary = report::text(&report, &files, Some(&self.profile), Length::Summary);
        let next = if self.folded.metadata().is_ok_and(|file| file.len() == 0) {
            format!("There is nothing to draw: {}.", View::Time.why_empty(&self.profile))
        } else if report.runs.iter().any(|run| !run.missing().is_empty()) {
            let folder =
                self.recording_path.parent().filter(|it| *it != "").unwrap_or(".".as_ref());
            format!(
                "Next, with the other ranks' recordings beside it: gpuprof report {}",
                quoted(folder)
            )
        } else if self.profile.is_pruned {
            format!(
                "{folded} lumps some stacks together as [lightest stacks]; the recording has all.\nNext: gpuprof flamegraph {recording}"
            )
        } else {
            format!(
                "Next: gpuprof flamegraph {folded}\n  or: gpuprof report {recording} --html report.html"
            )
        };
        format!("\n{summary}\n\nWrote {recording} and {folded}.\n{next}")
    }
}

fn empty_profile(shows_native: bool) -> Profile {
    let mut profile = Profile::new(shows_native);
    profile.keeps_symptoms = true;
    profile
}
