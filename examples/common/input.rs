//! Where frames come from.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nvinfer::vision::{ColourSpace, Image, PixelFormat};
use rayon::prelude::*;

use super::demo_file;
use super::output::Output;

#[derive(clap::Args)]
pub struct Media {
    /// A picture, a folder of them, or - for raw frames on standard input [default: the demo's cat]
    input: Option<PathBuf>,
    /// A picture, a folder, or - for raw RGB frames on standard output
    output: Option<PathBuf>,
    /// Write a line of JSON for each frame to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The width of raw frames
    #[arg(long, requires = "input_height")]
    input_width: Option<usize>,
    /// The height of raw frames
    #[arg(long, requires = "input_width")]
    input_height: Option<usize>,
    /// The format of raw frames: rgb, bgr, rgba, bgra, grey, nv12, i420 or yuyv [default: rgb]
    #[arg(long, requires = "input_width")]
    input_format: Option<PixelFormat>,
    /// The colours of raw YUV frames: bt601, bt601-full, bt709 or bt709-full [default: bt601]
    #[arg(long, requires = "input_format", alias = "input-colors")]
    input_colours: Option<ColourSpace>,
}

/// What a frame is called.
pub enum Name {
    File(PathBuf),
    /// Counted from 0.
    Frame(usize),
}

type Frames<T> = Box<dyn Iterator<Item = T> + Send>;

pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

impl Media {
    /// The frames, which are read as they are asked for, and the place for their results. One that
    /// cannot be read is reported and left out.
    pub fn open(&self) -> Result<(Frames<(Name, Image)>, Output)> {
        let input = self.input.clone().map_or_else(|| demo_file("chelsea.png"), Ok)?;
        let (frames, count) = match (is_dash(&input), self.input_width.zip(self.input_height)) {
            (true, Some(size)) => {
                let format = self.input_format.unwrap_or(PixelFormat::Rgb);
                (raw(size.into(), format, self.input_colours.unwrap_or_default())?, None)
            }
            (true, None) => bail!("raw frames need --input-width and --input-height"),
            (false, Some(_)) => {
                bail!("--input-width is for raw frames; a network's size is --input-shape")
            }
            (false, None) => {
                let found =
                    input.metadata().with_context(|| format!("cannot read {}", input.display()))?;
                let paths = if found.is_dir() { self.list(&input)? } else { vec![input.clone()] };
                ensure!(!paths.is_empty(), "there are no pictures in {}", input.display());
                let count = paths.len();
                (pictures(paths), Some(count))
            }
        };
        let output = Output::new(&input, self.output.as_deref(), self.json.as_deref(), count)?;
        let progress = output.progress();
        let good =
            frames.filter_map(move |frame| frame.map_err(|error| progress.skip(&error)).ok());
        Ok((Box::new(good), output))
    }

    /// The pictures in `folder` and its subfolders, except for the results of an earlier run.
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut paths = Image::list(folder)?;
        let Some(Ok(output)) = self.output.as_deref().map(Path::canonicalize) else {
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

/// Decodes as many at a time as there are cores.
fn pictures(paths: Vec<PathBuf>) -> Frames<Result<(Name, Image)>> {
    let groups: Vec<_> = paths.chunks(rayon::current_num_threads()).map(<[_]>::to_vec).collect();
    let open = |path: PathBuf| Ok((Name::File(path.clone()), Image::open(path)?));
    Box::new(
        groups
            .into_iter()
            .flat_map(move |group| group.into_par_iter().map(open).collect::<Vec<_>>()),
    )
}

fn raw(
    size: [usize; 2],
    format: PixelFormat,
    colours: ColourSpace,
) -> Result<Frames<Result<(Name, Image)>>> {
    let bytes = Image::new(size, format)?.bytes().len();
    let read = move |number| -> Result<Option<(Name, Image)>> {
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
        Ok(Some((Name::Frame(number), image.in_colours(colours))))
    };
    let mut failed = false;
    Ok(Box::new((0..).map_while(move |number| {
        let frame = if failed { None } else { read(number).transpose() };
        failed = !matches!(frame, Some(Ok(_)));
        frame
    })))
}
