//! Where pictures, JSON lines and progress go.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use nvinfer::vision::{AsFrame, Frame, PixelFormat};
use nvinfer_video::Sink;
use serde_json::{Value, json};

use super::Item;
use super::input::{Inputs, is_dash, without_scheme};
use super::json::JsonLines;
use super::pictures::{Pictures, check_apart};
use super::video::VideoOutput;
use crate::args::Flags;
use crate::console::{self, note, say};
use crate::destination::same_file;
use crate::failure::{Interrupted, usage};

#[derive(clap::Args)]
pub struct OutputFlags {
    /// A picture, a folder, a video file, rtp://HOST:PORT, display://0, or - for raw RGB frames on standard output [default: for a camera, a window]
    #[arg(index = 2)]
    output: Option<PathBuf>,
    /// Write a line of JSON for each frame to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Open no window unless OUTPUT is one
    #[arg(long)]
    headless: bool,
    /// Also write what goes to OUTPUT to this video file
    #[arg(long, value_name = "FILE")]
    output_save: Option<PathBuf>,
    #[command(flatten)]
    video: Flags<VideoOutput>,
}

impl OutputFlags {
    pub fn path(&self) -> Option<PathBuf> {
        self.output.as_deref().map(without_scheme)
    }
}

/// The progress bar, and why frames could not be read.
#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    failures: Arc<Mutex<Vec<anyhow::Error>>>,
    /// Whether a failure ends the run, and so is reported as its error.
    is_fatal: bool,
}

impl Progress {
    fn failures(&self) -> MutexGuard<'_, Vec<anyhow::Error>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn skip(&self, error: anyhow::Error) {
        if !self.is_fatal {
            console::diagnostic(format_args!("error: {error:#}"));
        }
        self.bar.inc(1);
        self.failures().push(error);
    }
}

pub struct Output {
    inputs: Inputs,
    /// The first is OUTPUT, if that was given.
    pictures: Vec<Pictures>,
    /// For the frames as they came.
    recording: Option<Pictures>,
    json: Option<JsonLines>,
    /// Whether standard output is taken by frames or JSON.
    pub stdout_is_taken: bool,
    /// Whether each frame gets a line there.
    pub lists_frames: bool,
    progress: Progress,
    /// When the first frame was done, and how many have been.
    done: (Instant, u64),
}

impl Output {
    pub fn new(flags: &OutputFlags, recording: Option<&Path>, inputs: Inputs) -> Result<Self> {
        let wants_window =
            inputs.is_live && flags.json.is_none() && !flags.headless && Sink::has_display();
        let path = flags.path().or(wants_window.then(|| "display://0".into()));
        let saved = flags.output_save.as_deref().map(without_scheme);
        let (json, saved) = (flags.json.as_deref(), saved.as_deref());
        let dashes =
            [path.as_deref(), json].into_iter().flatten().filter(|path| is_dash(path)).count();
        ensure!(dashes < 2, "frames and JSON cannot both go to standard output");
        let written =
            Vec::from_iter([path.as_deref(), json, saved, recording].into_iter().flatten());
        if let Some(twice) =
            (1..written.len()).find(|&at| written[..at].iter().any(|it| same_file(it, written[at])))
        {
            return usage(format!("{} is given for two outputs", written[twice].display()));
        }
        json.map_or(Ok(()), |path| check_apart(path, &inputs))?;
        let is_encoded = |path: &&Path| Sink::takes(path) && !path.starts_with("display:");
        if !written.iter().any(is_encoded) {
            flags.video.refuse("an output that is no video file and no RTP stream")?;
        }

        let options = flags.video.options();
        let video = |path| Pictures::video(path, &options, &inputs);
        let main = path.as_deref().map(|path| Pictures::new(path, &options, &inputs));
        let (is_video, is_fatal) = (inputs.control.is_some(), inputs.paths.len() == 1);
        Ok(Output {
            pictures: main.into_iter().chain(saved.map(video)).collect::<Result<_>>()?,
            recording: recording.map(video).transpose()?,
            json: json.map(|path| JsonLines::new(path, is_video && !inputs.is_live)),
            stdout_is_taken: dashes > 0,
            lists_frames: dashes == 0 && (!is_video || written.is_empty()),
            progress: Progress {
                bar: ProgressBar::hidden(),
                failures: Arc::default(),
                is_fatal: is_video && is_fatal,
            },
            done: (Instant::now(), 0),
            inputs,
        })
    }

    /// Shows the progress bar.
    pub fn start(&mut self) -> Progress {
        self.progress.bar = console::frames(self.inputs.count);
        self.progress.clone()
    }

    pub fn takes_pictures(&self) -> bool {
        !self.pictures.is_empty()
    }

    /// Whether there can be more files beside each picture.
    pub fn takes_files(&self) -> bool {
        matches!(self.pictures.first(), Some(Pictures::File(_) | Pictures::Folder { .. }))
    }

    /// The format that the pictures are best given in.
    pub fn format(&self) -> PixelFormat {
        let are_videos = self.pictures.iter().all(|it| matches!(it, Pictures::Video(_)));
        if are_videos { PixelFormat::Nv12 } else { PixelFormat::Rgb }
    }

    /// Writes a frame's main picture.
    pub fn picture(&mut self, item: &Item, picture: Frame) -> Result<()> {
        self.pictures.iter_mut().try_for_each(|pictures| pictures.write(item, picture))
    }

    /// The file beside a frame's picture that has `suffix` after its name.
    pub fn beside(&self, item: &Item, suffix: &str) -> Result<PathBuf> {
        let path = self.pictures.first().map(|pictures| pictures.path(item, suffix)).transpose()?;
        path.flatten().context("that needs a picture file or a folder as OUTPUT")
    }

    /// Prints what a frame holds for people, and writes it as JSON under `key`.
    pub fn report(
        &mut self,
        item: &Item,
        summary: &str,
        key: &str,
        found: impl FnOnce() -> Value,
    ) -> Result<()> {
        self.recording.as_mut().map_or(Ok(()), |video| video.write(item, item.as_frame()))?;
        let (mut name, mut record) = match item {
            Item::Picture(path, _) => {
                (path.display().to_string(), json!({"file": path.to_string_lossy()}))
            }
            Item::Raw(number, _) => (format!("frame {number}"), json!({"frame": number})),
            Item::Video(frame) => (
                format!("frame {}", frame.number()),
                json!({"frame": frame.number(), "time": frame.time().as_secs_f64()}),
            ),
        };
        if self.inputs.paths.len() > 1 {
            (name, record["source"]) =
                (format!("source {}, {name}", item.source_index()), item.source_index().into());
        }
        if self.lists_frames {
            say!("{name}: {summary}")?;
        }
        if let Some(json) = &mut self.json {
            (record["format"], record[key]) = (1.into(), found());
            json.write(&record)?;
        }
        self.done = (if self.done.1 == 0 { Instant::now() } else { self.done.0 }, self.done.1 + 1);
        if let Some(dropped @ 1..) = self.dropped() {
            self.progress.bar.set_message(format!(", {dropped} dropped"));
        }
        self.progress.bar.inc(1);
        Ok(())
    }

    fn dropped(&self) -> Option<u64> {
        Some(self.inputs.control.as_ref().filter(|_| self.inputs.is_live)?.dropped().iter().sum())
    }

    /// Closes the files after a run that gave `result`. It fails if any frame was skipped, so that
    /// scripts notice.
    pub fn finish(self, result: Result<()>, is_interrupted: bool) -> Result<()> {
        let (dropped, (first, count)) = (self.dropped(), self.done);
        self.progress.bar.finish_and_clear();
        let mut failures = std::mem::take(&mut *self.progress.failures());
        let is_closed = |error: &anyhow::Error| {
            matches!(error.downcast_ref(), Some(nvinfer_video::Error::Closed))
        };
        let result = result.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) });
        let result =
            result.and_then(|()| failures.pop_if(|_| self.progress.is_fatal).map_or(Ok(()), Err));

        // A file can be read again, but what a camera gave is lost with its recording.
        let is_kept = result.is_ok() || self.inputs.is_live || is_dash(&self.inputs.paths[0]);
        let has_failed = |source: usize| {
            failures.iter().any(|error| {
                matches!(error.downcast_ref(), Some(&nvinfer_video::Error::Read { index, .. }) if index == source)
            })
        };
        let videos = self.pictures.into_iter().chain(self.recording);
        let mut closed =
            Vec::from_iter(videos.map(|it| it.finish(|at| is_kept && !has_failed(at))));
        closed.extend(self.json.map(|json| json.finish(!is_kept)));
        result.and(closed.into_iter().collect::<Result<()>>())?;

        if count > 1 {
            let dropped = dropped.map(|dropped| format!("; {dropped} dropped")).unwrap_or_default();
            note!(
                "{count} frames, {:.1} a second{dropped}",
                (count - 1) as f64 / first.elapsed().as_secs_f64()
            );
        }
        match failures.len() {
            0 if is_interrupted && !self.inputs.is_live => Err(Interrupted.into()),
            0 => Ok(()),
            failed if self.inputs.control.is_some() => {
                bail!("{failed} of {} sources failed", self.inputs.paths.len())
            }
            failed => bail!("{failed} of {} frames could not be read", count + failed as u64),
        }
    }
}
