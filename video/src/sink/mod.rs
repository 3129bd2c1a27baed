//! Writing video.

mod specs;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use nvinfer::vision::{AsFrame, Frame};
use tempfile::TempPath;

use crate::Codec;
use crate::address::{Address, shown};
use crate::error::{Checked, Error, Result};
use crate::gst::{Api, Event, Pipeline, PipelineSpec};

/// How long an encoder may be stuck, or take for the frames that it holds.
const PATIENCE: Duration = Duration::from_secs(120);

/// Options for [`Sink::open_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SinkOptions {
    codec: Option<Codec>,
    bitrate: Option<u32>,
    software: bool,
    paced: bool,
}

impl SinkOptions {
    /// The defaults.
    pub fn new() -> Self {
        SinkOptions::default()
    }

    /// The default is H.264, and VP8 for `.webm`.
    pub fn codec(self, codec: Codec) -> Self {
        SinkOptions { codec: Some(codec), ..self }
    }

    /// In bits a second. The default is 4,000,000.
    pub fn bitrate(self, bitrate: u32) -> Self {
        SinkOptions { bitrate: Some(bitrate), ..self }
    }

    /// Encodes on the CPU, even on a Jetson that has hardware for it.
    pub fn software(self, software: bool) -> Self {
        SinkOptions { software, ..self }
    }

    /// Has a window or an RTP stream wait for each frame's time, as frames from a file need.
    pub fn paced(self, paced: bool) -> Self {
        SinkOptions { paced, ..self }
    }
}

/// Where frames go: a video file, `rtp://HOST:PORT`, or a window, which is `display://0`.
///
/// A file's kind goes by its name: `.mp4`, `.mov`, `.mkv`, `.webm`, `.avi`, `.flv` or `.ts`. One that
/// is there already is replaced only when the new one is finished. The video has the first frame's size,
/// rounded down to even sides, and later frames are fitted into that.
///
/// Dropping a sink finishes it too, but only [`finish`](Self::finish) reports a failure.
pub struct Sink {
    api: &'static Api,
    name: String,
    address: Address,
    endings: Vec<String>,
    is_paced: bool,
    rate: [u32; 2],
    /// It starts with the first frame.
    running: Option<Running>,
}

struct Running {
    pipeline: Pipeline,
    /// The file that is written in place of an old one.
    draft: Option<TempPath>,
    started: Instant,
    /// The first frame's time, and the last one's from that.
    origin: Duration,
    last: Option<Duration>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Sink {
    /// Whether `address` is one for video, and not for a picture or a folder.
    pub fn takes(address: impl AsRef<OsStr>) -> bool {
        match Address::parse(address.as_ref()) {
            Ok(Address::File(path)) => specs::container(&path).is_some(),
            _ => true,
        }
    }

    /// Whether there is a desktop for a window.
    pub fn has_display() -> bool {
        ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| env::var_os(name).is_some_and(|it| !it.is_empty()))
    }

    /// Checks that it can be written. Nothing is, until the first frame.
    pub fn open(address: impl AsRef<OsStr>) -> Result<Self> {
        Sink::open_with(address, &SinkOptions::new())
    }

    /// The same with `options`.
    pub fn open_with(address: impl AsRef<OsStr>, options: &SinkOptions) -> Result<Self> {
        let name = shown(address.as_ref());
        let failed = |reason| Error::Write { name: name.clone(), reason };
        let address = Address::parse(address.as_ref()).map_err(failed)?;
        let endings = specs::endings(&address, options).map_err(failed)?;
        match &address {
            Address::File(path) if path.exists() && !path.is_file() => {
                Err("it is not a regular file".to_owned())
            }
            Address::File(path) => tempfile::tempfile_in(folder_of(path))
                .map(drop)
                .map_err(|error| error.kind().to_string()),
            _ => Ok(()),
        }
        .map_err(failed)?;
        let is_paced = options.paced && !matches!(address, Address::File(_));
        Ok(Sink {
            api: Api::get()?,
            name,
            address,
            endings,
            is_paced,
            rate: [30, 1],
            running: None,
        })
    }

    /// Says that the video has so many frames in so many seconds, before its first frame. The default
    /// is 30 in 1.
    pub fn set_rate(&mut self, rate: [u32; 2]) -> Result<()> {
        if self.running.is_some()
            || rate.iter().any(|&number| number == 0 || number > i32::MAX as u32)
        {
            return Err(self.error(format!("it cannot take a rate of {rate:?} now")));
        }
        self.rate = rate;
        Ok(())
    }

    /// Adds a frame, one step of the rate after the last. It must be in host memory.
    pub fn write(&mut self, frame: impl AsFrame) -> Result<()> {
        let step = Duration::from_secs(self.rate[1].into()) / self.rate[0];
        let last = self.running.as_ref().and_then(|it| Some(it.origin + it.last?));
        self.write_at(frame, last.map_or(Duration::ZERO, |last| last + step))
    }

    /// Adds a frame with its own time, of which the first frame's is the video's start. This waits while
    /// the encoder is behind, so no frame is lost.
    pub fn write_at(&mut self, frame: impl AsFrame, time: Duration) -> Result<()> {
        let frame = frame.as_frame();
        if self.running.is_none() {
            self.running = Some(self.start(frame, time).map_err(|reason| self.error(reason))?);
        }
        let running = self.running.as_mut().expect("it has started");
        // A muxer drops a frame that is no later than the one before it.
        let earliest = running.last.map_or(Duration::ZERO, |last| last + Duration::from_millis(1));
        let time = *running.last.insert(time.saturating_sub(running.origin).max(earliest));
        if self.is_paced {
            thread::sleep(time.saturating_sub(running.started.elapsed()));
        }
        let (pipeline, bytes) = (&running.pipeline, frame.size().iter().product::<usize>() as u64);
        let has_room = || pipeline.queued_bytes() < 4 * bytes;
        let pushed = wait(pipeline, has_room).and_then(|()| pipeline.push(frame, time, self.rate));
        pushed.map_err(|reason| self.error(reason))
    }

    fn error(&self, reason: String) -> Error {
        match self.address {
            Address::Display(_) if reason.contains("closed") => Error::Closed,
            _ => Error::Write { name: self.name.clone(), reason },
        }
    }

    fn start(&self, frame: Frame, origin: Duration) -> Checked<Running> {
        let (mut draft, mut properties) = (None, Vec::new());
        match &self.address {
            Address::File(path) => {
                if let Ok(old) = path.metadata() {
                    let mut builder = tempfile::Builder::new();
                    let file = builder
                        .prefix(".nvinfer-")
                        .permissions(old.permissions())
                        .tempfile_in(folder_of(path));
                    draft = Some(file.map_err(|error| error.to_string())?.into_temp_path());
                }
                properties.push((
                    c"location",
                    draft.as_deref().unwrap_or(path).as_os_str().as_bytes().to_vec(),
                ));
            }
            Address::Rtp { host, .. } => properties.push((c"host", host.clone().into())),
            _ => {}
        }
        let mut reasons = Vec::new();
        for ending in &self.endings {
            let spec = PipelineSpec {
                description: specs::description(frame.size(), ending),
                properties: properties.clone(),
                ..PipelineSpec::default()
            };
            match Pipeline::start(self.api, &spec) {
                Ok(pipeline) => {
                    return Ok(Running {
                        pipeline,
                        draft,
                        started: Instant::now(),
                        origin,
                        last: None,
                    });
                }
                Err(reason) => reasons.push(reason),
            }
        }
        // The lack of a Jetson's encoder is no news.
        let telling =
            reasons.iter().find(|reason| !reason.contains("no element")).or(reasons.last());
        Err(telling.cloned().unwrap_or_default())
    }

    /// Writes what is left, and makes a file one that plays. With no frame, there is no file.
    pub fn finish(mut self) -> Result<()> {
        self.close()
    }

    /// Stops, and leaves no new file. An old one stays as it was.
    pub fn discard(mut self) {
        if let (Some(Running { pipeline, draft: None, .. }), Address::File(path)) =
            (self.running.take(), &self.address)
        {
            drop(pipeline);
            fs::remove_file(path).ok();
        }
    }

    fn close(&mut self) -> Result<()> {
        let (Some(Running { pipeline, draft, .. }), address) = (self.running.take(), &self.address)
        else {
            return Ok(());
        };
        if matches!(address, Address::Display(_)) {
            return Ok(());
        }
        pipeline.end();
        let ended = wait(&pipeline, || false);
        drop(pipeline);
        let placed = match (draft, address) {
            (Some(draft), Address::File(path)) => match ended {
                Ok(()) => draft.persist(path).map_err(|it| keeping(it.path, it.error.to_string())),
                Err(reason) => Err(keeping(draft, reason)),
            },
            _ => ended,
        };
        placed.map_err(|reason| self.error(reason))
    }
}

/// Leaves a draft that holds anything where it is, and adds its name to the `reason` why.
fn keeping(draft: TempPath, reason: String) -> String {
    let has_bytes = draft.metadata().is_ok_and(|file| file.len() > 0);
    match has_bytes.then(|| draft.keep()) {
        Some(Ok(kept)) => format!("{reason}; what was written is in {}", kept.display()),
        _ => reason,
    }
}

/// Waits until `is_done`, or until the pipeline ends.
fn wait(pipeline: &Pipeline, is_done: impl Fn() -> bool) -> Checked<()> {
    let (start, mut pause) = (Instant::now(), Duration::ZERO);
    loop {
        match pipeline.event(pause) {
            Some(Event::End) => return Ok(()),
            Some(Event::Failure(reason)) => return Err(reason),
            Some(Event::Warning(text)) => log::debug!("{text}"),
            None if is_done() => return Ok(()),
            None if start.elapsed() > PATIENCE => return Err("the encoder is stuck".to_owned()),
            None => pause = Duration::from_millis(1),
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.close().unwrap_or_else(|error| log::error!("{error}"));
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sink").field(&self.name).finish()
    }
}
