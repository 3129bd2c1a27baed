//! Where the pictures that are made of frames go.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nvinfer::vision::{AsFrame, Frame};
use nvinfer_video::{Sink, SinkOptions};

use super::Item;
use super::input::{Inputs, is_dash};
use crate::destination::same_file;

pub enum Pictures {
    Stdout,
    File(PathBuf),
    /// `input` is the input, or the folder that holds it. Several sources each get a subfolder.
    Folder {
        path: PathBuf,
        input: PathBuf,
        is_shared: bool,
    },
    /// A sink for each source, and whether it has had a frame.
    Video(Vec<(Sink, bool)>),
}

/// Fails if writing `path` would lose an input.
pub fn check_apart(path: &Path, inputs: &Inputs) -> Result<()> {
    let is_input = inputs
        .paths
        .iter()
        .chain(&inputs.others)
        .any(|input| !is_dash(input) && same_file(input, path));
    ensure!(!is_input, "{} would overwrite the input", path.display());
    Ok(())
}

impl Pictures {
    pub fn new(path: &Path, options: &SinkOptions, inputs: &Inputs) -> Result<Self> {
        let (input, is_shared) = (&inputs.paths[0], inputs.paths.len() > 1);
        let is_one = inputs.control.is_none() && input.is_file();
        if is_dash(path) {
            ensure!(!is_shared, "the frames of several sources cannot share standard output");
            return Ok(Pictures::Stdout);
        } else if !path.is_dir() && Sink::takes(path) {
            return Pictures::video(path, options, inputs);
        }
        check_apart(path, inputs)?;
        if path.is_dir() || path.extension().is_none() {
            if let Some(name) = input.file_name().filter(|_| is_one) {
                check_apart(&path.join(name), inputs)?;
            }
            let input = input.parent().filter(|_| is_one).unwrap_or(input).to_owned();
            Ok(Pictures::Folder { path: path.to_owned(), input, is_shared })
        } else if is_one || inputs.count == Some(1) && inputs.control.is_some() {
            Ok(Pictures::File(path.to_owned()))
        } else {
            bail!(
                "several frames need a folder or a video, and {} is named as neither",
                path.display()
            )
        }
    }

    /// Of several sources, each gets a window, or a file with its number before the extension.
    pub fn video(path: &Path, options: &SinkOptions, inputs: &Inputs) -> Result<Self> {
        let (text, mut sinks) = (path.to_string_lossy(), Vec::new());
        let options =
            if text.starts_with("display://") { SinkOptions::new() } else { options.clone() };
        for index in 0..inputs.paths.len() {
            let mut own = path.to_owned();
            if inputs.paths.len() > 1 && !text.starts_with("display://") {
                ensure!(!text.contains("://"), "the frames of several sources cannot share {text}");
                let mut name = path.file_stem().unwrap_or_default().to_owned();
                name.push(format!("-{index}.{}", path.extension().unwrap_or_default().display()));
                own.set_file_name(name);
            }
            check_apart(&own, inputs)?;
            sinks.push((Sink::open_with(own, &options.clone().paced(!inputs.is_live))?, false));
        }
        Ok(Pictures::Video(sinks))
    }

    /// The file of a frame's picture, with `suffix` after its name.
    pub fn path(&self, item: &Item, suffix: &str) -> Result<Option<PathBuf>> {
        let mut path = match self {
            Pictures::Stdout | Pictures::Video(_) => return Ok(None),
            Pictures::File(path) => path.clone(),
            Pictures::Folder { path, input, is_shared } => {
                let numbered = |number: u64| format!("{number:06}.jpg");
                let path = match item {
                    Item::Raw(number, _) => path.join(numbered(*number)),
                    Item::Video(frame) if *is_shared => {
                        path.join(frame.source_index().to_string()).join(numbered(frame.number()))
                    }
                    Item::Video(frame) => path.join(numbered(frame.number())),
                    // Subfolders are kept, since their pictures may have the same names.
                    Item::Picture(own, _) => path.join(own.strip_prefix(input)?),
                };
                let folder = path.parent().unwrap_or(&path);
                fs::create_dir_all(folder)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
                path
            }
        };
        // A picture is read by its content, so its name may be of a format that cannot be written.
        let writable =
            image::ImageFormat::from_path(&path).is_ok_and(|format| format.writing_enabled());
        let renamed = suffix.is_empty() && !writable && matches!(self, Pictures::Folder { .. });
        path.as_mut_os_string().push(if renamed { ".png" } else { suffix });
        Ok(Some(path))
    }

    /// Writes the picture that was made of `item`. For standard output it is RGB with no gaps.
    pub fn write(&mut self, item: &Item, picture: Frame) -> Result<()> {
        match self {
            Pictures::Stdout => {
                let mut stdout = io::stdout().lock();
                stdout.write_all(picture.bytes().context("the picture is on the GPU")?)?;
                Ok(stdout.flush()?)
            }
            Pictures::Video(sinks) => {
                let (sink, has_begun) = &mut sinks[item.source_index()];
                let Item::Video(frame) = item else { return Ok(sink.write(picture)?) };
                if let Some(rate) = frame.rate().filter(|_| !*has_begun) {
                    sink.set_rate(rate)?;
                }
                *has_begun = true;
                Ok(sink.write_at(picture, frame.time())?)
            }
            _ => self.path(item, "")?.map_or(Ok(()), |path| Ok(picture.save(path)?)),
        }
    }

    /// Finishes the video of each source that `is_kept`, and removes the others.
    pub fn finish(self, is_kept: impl Fn(usize) -> bool) -> Result<()> {
        let Pictures::Video(sinks) = self else { return Ok(()) };
        let mut result = Ok(());
        for (source, (sink, _)) in sinks.into_iter().enumerate() {
            if is_kept(source) { result = result.and(sink.finish()) } else { sink.discard() }
        }
        Ok(result?)
    }
}
