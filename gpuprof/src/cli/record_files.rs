//! What `record` writes.

use std::{
    fs::File,
    io::{BufReader, Seek},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};

use super::{
    messages::quoted,
    output_prefix::{NewFiles, OutputPrefix},
    outputs::{self, unwritable},
    recording_file::RecordingFile,
    replacement::FileReplacement,
};
use crate::{
    analysis::{Profile, ProfileOptions, Purpose, Report, StackForm, View},
    capture,
    output::{
        folded::Folded,
        report::{self, Length, RecordingSummary},
        summary,
    },
    problem::Problem,
    recording::{self, Record, SECOND},
    units::grouped,
};

/// Totals grow with every thread that ever ran. Past this, they are rebuilt from the file at the end.
const MAX_ENDED_THREADS: usize = 4096;

/// The two files of a recording, and the totals that the second is made from.
pub struct Files {
    recording: RecordingFile,
    folded_path: PathBuf,
    folded: File,
    profile: Profile,
    ended_threads: usize,
    seconds: u64,
    has_warned_of_tensors: bool,
}

impl Files {
    /// With a `window`, only that much of the latest time is kept.
    pub fn create(
        prefix: &OutputPrefix,
        shows_native: bool,
        window: Option<u64>,
    ) -> Result<(FileReplacement, Self)> {
        let NewFiles {
            replacement,
            paths: [recording_path, folded_path],
            files: [recording, folded],
        } = capture::as_invoker(|| prefix.create_files())??;
        let recording = match RecordingFile::new(recording_path, recording, window) {
            Ok(recording) => recording,
            Err(problem) => {
                capture::as_invoker(|| replacement.undo())?;
                return Err(problem.into());
            }
        };
        let profile = empty_profile(shows_native);
        Ok((
            replacement,
            Self {
                recording,
                folded_path,
                folded,
                profile,
                ended_threads: 0,
                seconds: 0,
                has_warned_of_tensors: false,
            },
        ))
    }

    pub fn append(&mut self, batch: &[Record]) -> Result<()> {
        let kept_totals = self.keeps_totals();
        for record in self.recording.append(batch)?.iter() {
            match record {
                Record::Thread(thread) if thread.end.is_some() => self.ended_threads += 1,
                Record::Checkpoint(checkpoint) => {
                    self.seconds = checkpoint.time / SECOND;
                    // At once, since the recording may go on for days.
                    let warning = checkpoint.cost.as_ref().and_then(summary::costly_tensors);
                    if let Some(warning) = warning.filter(|_| !self.has_warned_of_tensors) {
                        say!("warning: {warning}");
                        self.has_warned_of_tensors = true;
                    }
                }
                _ => {}
            }
            if kept_totals {
                self.profile.add(record);
            }
        }
        match self.keeps_totals() {
            true => self.profile.prune(),
            false => self.profile = empty_profile(self.profile.shows_native()),
        }
        Ok(())
    }

    pub fn progress(&self) -> String {
        match self.keeps_totals() {
            true => summary::progress(&self.profile),
            false if self.recording.drops_its_start() => {
                format!("{} s, keeping the latest", self.seconds)
            }
            false => format!(
                "{} s, {} threads have come and gone",
                self.seconds,
                grouped(self.ended_threads as u64)
            ),
        }
    }

    fn keeps_totals(&self) -> bool {
        !self.recording.drops_its_start() && self.ended_threads <= MAX_ENDED_THREADS
    }

    fn read_back(&mut self, mut file: &File) -> Result<()> {
        let name = quoted(&self.recording.path);
        if !self.recording.drops_its_start() {
            say!(
                "{name} is complete. Reading it back, as it has too many threads to keep totals of."
            );
        }
        file.rewind()?;
        let damage = recording::read(BufReader::new(file), |record| {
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

    /// Writes the rest, and prints the summary.
    pub fn finish(&mut self) -> Result<()> {
        let (file, displaced) = self.recording.commit()?;
        if !self.keeps_totals() {
            self.read_back(&file)?;
        }
        self.profile.finish();
        let written = displaced.map_or_else(|| self.write_folded(), Err);
        let _ = fcntl_lock(&file, FlockOperation::Unlock);
        say!("{}", self.summary(written.is_ok()));
        Ok(written?)
    }

    fn write_folded(&self) -> Result<(), Problem> {
        let mut folded = Folded::default();
        folded.add_view(&self.profile, View::Time);
        let written =
            folded.write(&self.folded).and_then(|()| outputs::close(self.folded.try_clone()?));
        written.map_err(|error| {
            // A partial file would look complete.
            let _ = self.folded.set_len(0);
            let mut problem = unwritable(&self.folded_path, &error);
            problem.fix = format!("gpuprof export {} -o PATH", quoted(&self.recording.path));
            problem
        })
    }

    fn summary(&self, has_folded: bool) -> String {
        let recording = quoted(&self.recording.path);
        let folded = quoted(&self.folded_path);
        let report = Report::new(&self.profile);
        let files = report::Files {
            read: vec![RecordingSummary::new(&self.profile, recording.clone())],
            left_out: Vec::new(),
        };
        let summary = report::text(&report, &files, Some(&self.profile), Length::Summary);
        if !has_folded {
            return format!("\n{summary}\n\nThe whole recording is in {recording}.");
        }
        let next = if self.folded.metadata().is_ok_and(|file| file.len() == 0) {
            format!("There is nothing to draw: {}.", View::Time.why_empty(&self.profile))
        } else if report.runs.iter().any(|run| !run.missing().is_empty()) {
            format!(
                "Next, with the other ranks' recordings beside it: gpuprof report {}",
                quoted(outputs::folder_of(&self.recording.path))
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
    let form = StackForm::of_flags(shows_native, false);
    Profile::new(ProfileOptions { purpose: Purpose::Report, form, ..Default::default() })
}
