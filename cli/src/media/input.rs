//! Where frames come from.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Context, Result, bail, ensure};
use nvinfer::vision::{AsFrame, ColourSpace, Frame, Image, PixelFormat};
use nvinfer_video::{Control, Source, VideoFrame};
use rayon::prelude::*;

use super::output::{Output, OutputFlags};
use super::video::VideoInput;
use super::{demo_file, signals};
use crate::args::Flags;
use crate::failure::usage;

#[derive(clap::Args)]
pub struct Media {
    /// A picture, a folder of them, a video, /dev/videoN, csi://N, rtsp://..., rtp://@:PORT, test://, gst://PIPELINE, or - for raw frames on standard input
    #[arg(index = 1)]
    input: Option<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
    /// Stop after so many frames
    #[arg(long, value_name = "N", help_heading = "Frames")]
    frames: Option<std::num::NonZeroUsize>,
    /// The width of raw frames, or the one that a camera or a video is to give
    #[arg(long, requires = "input_height", alias = "width", help_heading = "Frames")]
    input_width: Option<u16>,
    /// The same for the height
    #[arg(long, requires = "input_width", alias = "height", help_heading = "Frames")]
    input_height: Option<u16>,
    /// The format of raw frames: rgb, bgr, rgba, bgra, grey, nv12, i420 or yuyv [default: rgb]
    #[arg(long, requires = "input_width", help_heading = "Frames")]
    input_format: Option<PixelFormat>,
    /// The colours of raw YUV frames: bt601, bt601-full, bt709, bt709-full or bt2020 [default: bt601]
    #[arg(long, requires = "input_format", alias = "input-colors", help_heading = "Frames")]
    input_colours: Option<ColourSpace>,
    #[command(flatten)]
    video: Flags<VideoInput>,
}

/// A frame, with what it is called.
pub enum Item {
    Picture(PathBuf, Image),
    /// Counted from 0.
    Raw(u64, Image),
    Video(VideoFrame),
}

impl AsFrame for Item {
    fn as_frame(&self) -> Frame<'_> {
        match self {
            Item::Picture(_, image) | Item::Raw(_, image) => image.as_frame(),
            Item::Video(frame) => frame.as_frame(),
        }
    }

    fn source_index(&self) -> usize {
        if let Item::Video(frame) = self { frame.source_index() } else { 0 }
    }
}

type Items<T> = Box<dyn Iterator<Item = T> + Send>;

/// What the frames are, as far as that is known before they are read.
#[derive(Clone, Default)]
pub struct Inputs {
    /// One for each source.
    pub paths: Vec<PathBuf>,
    /// The other files that are read.
    pub others: Vec<PathBuf>,
    pub count: Option<u64>,
    pub is_live: bool,
    /// A video's.
    pub control: Option<Control>,
}

/// Frames that are open, and the place for their results.
pub struct Job {
    items: Items<Result<Item>>,
    inputs: Inputs,
    interrupted: Arc<AtomicBool>,
    pub output: Output,
}

pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// The path of a `file://` address. Any other is left as it is.
pub fn without_scheme(address: &Path) -> PathBuf {
    match address.as_os_str().as_bytes().split_at_checked("file://".len()) {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case(b"file://") => {
            OsStr::from_bytes(path).into()
        }
        _ => address.to_owned(),
    }
}

/// Whether it is a folder, or is named or begins as a picture does.
fn holds_pictures(path: &Path) -> bool {
    let begins_as_one = || {
        let mut start = Vec::new();
        File::open(path).and_then(|file| file.take(32).read_to_end(&mut start)).ok()?;
        image::guess_format(&start).ok()
    };
    let is_url = path.to_string_lossy().contains("://");
    let is_motion_jpeg =
        |end: &OsStr| ["mjpeg", "mjpg"].iter().any(|it| end.eq_ignore_ascii_case(it));
    path.is_dir()
        || !is_url && image::ImageFormat::from_path(path).is_ok()
        || path.is_file()
            && !path.extension().is_some_and(is_motion_jpeg)
            && begins_as_one().is_some()
}

impl Media {
    pub fn has_input(&self) -> bool {
        self.input.is_some()
    }

    /// Opens the input, by default the demo's cat, and checks that no output replaces it or one of
    /// the `others` that are read.
    pub fn open<'a>(&self, others: impl Iterator<Item = &'a PathBuf>) -> Result<Job> {
        let input = self
            .input
            .as_deref()
            .map_or_else(|| demo_file("chelsea.png"), |it| Ok(without_scheme(it)))?;
        let size = self.input_width.zip(self.input_height).map(<[u16; 2]>::from);
        let mut inputs = Inputs { others: others.cloned().collect(), ..Inputs::default() };
        let interrupted = Arc::new(AtomicBool::new(false));
        inputs.paths.extend(
            [input.clone()]
                .into_iter()
                .chain(self.video.source.iter().map(|it| without_scheme(it))),
        );
        if !is_dash(&input) && self.input_format.is_some() {
            return usage("--input-format is for raw frames, whose INPUT is -");
        }
        let items: Items<Result<Item>> = if is_dash(&input) {
            self.video.refuse("raw frames")?;
            let size = size.context("raw frames need --input-width and --input-height")?;
            let format = self.input_format.unwrap_or(PixelFormat::Rgb);
            let frames =
                raw(size.map(usize::from), format, self.input_colours.unwrap_or_default())?;
            until(interrupted.clone(), frames)
        } else if holds_pictures(&input) {
            self.video.refuse("pictures")?;
            if size.is_some() {
                bail!(
                    "--input-width is for raw frames and video; a network's size is --input-shape"
                )
            }
            let found =
                input.metadata().with_context(|| format!("cannot read {}", input.display()))?;
            let paths = if found.is_dir() { self.list(&input)? } else { vec![input.clone()] };
            ensure!(!paths.is_empty(), "there are no pictures in {}", input.display());
            inputs.count = Some(paths.len() as u64);
            inputs.others.extend_from_slice(&paths);
            pictures(paths)
        } else {
            let source = Source::open_all(&inputs.paths, &self.video.options(size))?;
            (inputs.count, inputs.is_live) = (source.frame_count(), source.is_live());
            inputs.control = Some(source.control());
            Box::new(source.map(|frame| Ok(Item::Video(frame?))))
        };
        let most = self.frames.map(|most| most.get() as u64);
        inputs.count = inputs.count.into_iter().chain(most).min();
        let recording = self.video.input_save.as_deref().map(without_scheme);
        let output = Output::new(&self.output, recording.as_deref(), inputs.clone())?;
        Ok(Job {
            items: Box::new(items.take(self.frames.map_or(usize::MAX, Into::into))),
            inputs,
            interrupted,
            output,
        })
    }

    /// The pictures in `folder` and its subfolders, except for the results of an earlier run.
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut paths = Image::list(folder)?;
        let Some(Ok(output)) = self.output.path().map(|path| path.canonicalize()) else {
            return Ok(paths);
        };
        let real = folder.canonicalize()?;
        if let Some(inside) = output.strip_prefix(&real).ok().filter(|_| output != real) {
            paths.retain(|path| !path.starts_with(folder.join(inside)));
        }
        let read: HashSet<_> = paths.iter().flat_map(|path| path.canonicalize()).collect();
        for path in &paths {
            let written = output.join(path.strip_prefix(folder)?);
            let is_read = written.canonicalize().is_ok_and(|file| read.contains(&file));
            ensure!(!is_read, "{} would overwrite the input", written.display());
        }
        Ok(paths)
    }
}

impl Job {
    /// The number of cameras or videos, which is 1 for pictures.
    pub fn source_count(&self) -> usize {
        self.inputs.paths.len()
    }

    /// Whether the frames are picture files.
    pub fn has_pictures(&self) -> bool {
        self.inputs.control.is_none() && !is_dash(&self.inputs.paths[0])
    }

    /// Gives `work` the frames, and then finishes the output. A frame that cannot be read is reported
    /// and left out. Ctrl-C ends the frames, and a second one the program.
    pub fn run(
        self,
        work: impl FnOnce(iter::Peekable<Items<Item>>, &mut Output) -> Result<()>,
    ) -> Result<()> {
        let Job { items, inputs, interrupted, mut output } = self;
        let stop = inputs.control.iter().map(Control::stop_flag);
        signals::catch(&Vec::from_iter(iter::once(interrupted.clone()).chain(stop)))?;
        let (progress, stop) = (output.start(), interrupted.clone());
        let items = items.take_while(move |_| !stop.load(Ordering::Relaxed));
        let good: Items<Item> =
            Box::new(items.filter_map(move |item| item.map_err(|error| progress.skip(error)).ok()));
        let result = work(good.peekable(), &mut output);
        output.finish(result, interrupted.load(Ordering::Relaxed))
    }
}

/// Ends `items` once `stop` is set, even while they wait for a pipe. Their thread is then left waiting.
fn until(stop: Arc<AtomicBool>, mut items: Items<Result<Item>>) -> Items<Result<Item>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    thread::spawn(move || items.try_for_each(|item| sender.send(item).ok()));
    Box::new(iter::from_fn(move || {
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) if !stop.load(Ordering::Relaxed) => {}
                item => return item.ok(),
            }
        }
    }))
}

/// Decodes as many at a time as there are cores.
fn pictures(paths: Vec<PathBuf>) -> Items<Result<Item>> {
    let groups: Vec<_> = paths.chunks(rayon::current_num_threads()).map(<[_]>::to_vec).collect();
    let open = |path: PathBuf| Ok(Item::Picture(path.clone(), Image::open(path)?));
    Box::new(
        groups
            .into_iter()
            .flat_map(move |group| group.into_par_iter().map(open).collect::<Vec<_>>()),
    )
}

fn raw(size: [usize; 2], format: PixelFormat, colours: ColourSpace) -> Result<Items<Result<Item>>> {
    let bytes = Image::new(size, format)?.bytes().len();
    let read = move |number| -> Result<Option<Item>> {
        let (mut stdin, mut image) = (io::stdin().lock(), Image::new(size, format)?);
        if stdin.fill_buf()?.is_empty() {
            ensure!(number > 0, "standard input is empty");
            return Ok(None);
        }
        stdin.read_exact(image.bytes_mut()).with_context(|| {
            format!(
                "frame {number} lacks some of its {bytes} bytes: are the size and format right?"
            )
        })?;
        Ok(Some(Item::Raw(number, image.in_colours(colours))))
    };
    let mut failed = false;
    Ok(Box::new((0..).map_while(move |number| {
        let frame = if failed { None } else { read(number).transpose() };
        failed = !matches!(frame, Some(Ok(_)));
        frame
    })))
}
