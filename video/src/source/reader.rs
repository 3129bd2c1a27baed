//! One source's frames, through its repeats and its reconnections.

use std::time::{Duration, Instant};

use crate::error::{Checked, Error, Result};
use crate::gst::{Api, Event, Pipeline, PipelineSpec, Sample};
use crate::mix::POLL;
use crate::{Control, VideoFrame};

/// How long a live source may take for its first frame, which waits for a key frame, and for any other.
const FIRST_FRAME: Duration = Duration::from_secs(15);
const NEXT_FRAME: Duration = Duration::from_secs(5);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);

pub struct Reader {
    api: &'static Api,
    pub name: String,
    index: usize,
    control: Control,
    pub is_live: bool,
    /// Whether an end of the stream is a loss, and not what the user asked for.
    pub never_ends: bool,
    /// Whether silence is a loss. An RTP stream has no connection to make again.
    pub can_time_out: bool,
    pub repeats: u64,
    pipeline: Option<Pipeline>,
    /// The one that last worked is first. They outlast the pipeline, which may read their pipe.
    specs: Vec<PipelineSpec>,
    first: Option<Sample>,
    warnings: Vec<String>,
    opened: Instant,
    /// The time of the pipeline's start, and that at which the last frame ends.
    offset: Duration,
    end: Duration,
    number: u64,
    is_over: bool,
}

impl Reader {
    pub fn new(
        api: &'static Api,
        name: String,
        index: usize,
        specs: Vec<PipelineSpec>,
        control: Control,
    ) -> Self {
        Reader {
            api,
            name,
            index,
            specs,
            control,
            is_live: false,
            never_ends: false,
            can_time_out: true,
            repeats: 0,
            pipeline: None,
            first: None,
            warnings: Vec::new(),
            opened: Instant::now(),
            offset: Duration::ZERO,
            end: Duration::ZERO,
            number: 0,
            is_over: false,
        }
    }

    pub fn error(&self, reason: String) -> Error {
        Error::Read { index: self.index, name: self.name.clone(), reason }
    }

    /// Starts the first spec that gives a frame.
    pub fn connect(&mut self) -> Checked<()> {
        let mut reasons = Vec::new();
        for index in 0..self.specs.len() {
            self.pipeline = None;
            match self.start(index) {
                Ok(()) => {
                    self.specs[..=index].rotate_right(1);
                    return Ok(());
                }
                Err(reason) => reasons.push(reason),
            }
        }
        self.pipeline = None;
        reasons.dedup();
        Err(reasons.join("; "))
    }

    fn start(&mut self, spec: usize) -> Checked<()> {
        self.warnings.clear();
        let pipeline = Pipeline::start(self.api, &self.specs[spec])?;
        self.is_live |= pipeline.is_live;
        self.pipeline = Some(pipeline);
        let first = self.pull(FIRST_FRAME)?.ok_or("it holds no video")?;
        let now = if self.is_live {
            self.opened.elapsed().max(self.end).saturating_sub(first.time.unwrap_or_default())
        } else {
            self.end
        };
        (self.offset, self.first) = (now, Some(first));
        Ok(())
    }

    /// About how many frames there are, for a file that has been connected.
    pub fn frame_count(&self) -> Option<u64> {
        let ([frames, seconds], length) =
            (self.first.as_ref()?.rate?, self.pipeline.as_ref()?.duration()?);
        let once = (length.as_secs_f64() * f64::from(frames) / f64::from(seconds)).round() as u64;
        once.checked_mul(self.repeats.checked_add(1)?).filter(|_| !self.is_live)
    }

    /// The pipeline's next frame, or `None` at its end or after a stop.
    fn pull(&mut self, patience: Duration) -> Checked<Option<Sample>> {
        let (start, Some(pipeline)) = (Instant::now(), &self.pipeline) else { return Ok(None) };
        let (mut wait, mut end) = (Duration::ZERO, None);
        while !self.control.is_stopped() {
            // Events come first, or those that nobody wants would pile up.
            while let Some(event) = pipeline.event(Duration::ZERO) {
                match event {
                    Event::End => end = end.or(Some(Ok(None))),
                    Event::Failure(reason) => {
                        return Err(self
                            .warnings
                            .pop()
                            .map_or(reason.clone(), |it| format!("{reason}; {it}")));
                    }
                    Event::Warning(text)
                        if self.warnings.len() < 16 && !self.warnings.contains(&text) =>
                    {
                        log::debug!("{}: {text}", self.name);
                        self.warnings.push(text);
                    }
                    Event::Warning(_) => {}
                }
            }
            if let Some(sample) = pipeline.pull(wait) {
                return sample.map(Some);
            } else if let Some(end) = end {
                return end;
            } else if self.is_live && self.can_time_out && start.elapsed() > patience {
                return Err(format!("no frame came for {} s", patience.as_secs()));
            }
            wait = POLL;
        }
        Ok(None)
    }

    /// Tries until it works, or until a stop.
    fn reconnect(&mut self) {
        let mut said = None;
        while let Err(reason) = self.connect() {
            if self.control.is_stopped() {
                return;
            } else if self.number == 0 && said.replace(reason.clone()).as_ref() != Some(&reason) {
                log::warn!("{}; trying again", self.error(reason));
            }
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
        if self.number > 0 {
            log::warn!("{} is back", self.name);
        }
    }

    fn next_sample(&mut self) -> Checked<Option<Sample>> {
        while !self.control.is_stopped() {
            if self.pipeline.is_none() {
                self.reconnect();
            }
            let lost = match self
                .first
                .take()
                .map_or_else(|| self.pull(NEXT_FRAME), |first| Ok(Some(first)))
            {
                Ok(Some(sample)) => return Ok(Some(sample)),
                _ if self.control.is_stopped() => break,
                Ok(None) if self.repeats > 0 => {
                    self.repeats -= 1;
                    self.connect().or_else(|reason| {
                        if self.control.is_stopped() { Ok(()) } else { Err(reason) }
                    })?;
                    continue;
                }
                Ok(None) if self.never_ends => "it has ended".to_owned(),
                Err(reason) if self.is_live => reason,
                end => return end,
            };
            log::warn!("lost {}: {lost}; reconnecting", self.name);
            self.pipeline = None;
        }
        Ok(None)
    }
}

impl Iterator for Reader {
    type Item = Result<VideoFrame>;

    fn next(&mut self) -> Option<Self::Item> {
        let sample = if self.is_over { return None } else { self.next_sample() };
        self.is_over = !matches!(sample, Ok(Some(_)));
        Some(sample.map_err(|reason| self.error(reason)).transpose()?.map(|sample| {
            let [frames, seconds] = sample.rate.unwrap_or([30, 1]);
            let time = sample.time.map_or(self.end, |time| self.offset + time);
            (self.end, self.number) =
                (time + Duration::from_secs(seconds.into()) / frames, self.number + 1);
            VideoFrame { sample, source: self.index, number: self.number - 1, time }
        }))
    }
}
