//! Where pictures, JSON lines and progress go.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nvinfer::vision::Frame;
use serde_json::{Value, json};

use super::input::{Name, is_dash};

/// The progress bar, and the count of frames that could not be read.
#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    skipped: Arc<AtomicUsize>,
}

impl Progress {
    pub fn skip(&self, error: &anyhow::Error) {
        self.bar.suspend(|| eprintln!("error: {error:#}"));
        self.bar.inc(1);
        self.skipped.fetch_add(1, Ordering::Relaxed);
    }
}

enum Pictures {
    Nowhere,
    Stdout,
    File(PathBuf),
    Folder(PathBuf),
}

pub struct Output {
    pictures: Pictures,
    /// The input, or the folder that holds it.
    input_folder: PathBuf,
    json_path: Option<PathBuf>,
    /// Opened for the first line, so that a run that fails early leaves an old file alone.
    json: Option<Box<dyn Write>>,
    /// Whether standard output is taken by frames or JSON.
    stdout_is_taken: bool,
    progress: Progress,
}

impl Output {
    pub fn new(
        input: &Path,
        output: Option<&Path>,
        json: Option<&Path>,
        count: Option<usize>,
    ) -> Result<Self> {
        let dashes = [output, json].into_iter().flatten().filter(|path| is_dash(path)).count();
        ensure!(dashes < 2, "frames and JSON cannot both go to standard output");
        let real = |path: &Path| path.canonicalize().ok();
        let pictures = match output {
            None => Pictures::Nowhere,
            Some(path) if is_dash(path) => Pictures::Stdout,
            Some(path) if path.is_dir() || path.extension().is_none() => {
                Pictures::Folder(path.to_owned())
            }
            Some(path) if input.is_file() => Pictures::File(path.to_owned()),
            Some(path) => {
                bail!("several frames need a folder, and {} is named as a file", path.display())
            }
        };
        let written = match (&pictures, input.file_name()) {
            (Pictures::Folder(folder), Some(name)) if input.is_file() => Some(folder.join(name)),
            (Pictures::Folder(path) | Pictures::File(path), _) => Some(path.clone()),
            _ => None,
        };
        for path in written.as_deref().into_iter().chain(json) {
            ensure!(
                real(path).is_none() || real(path) != real(input),
                "{} would overwrite the input",
                path.display()
            );
        }

        let (target, template) = match count {
            Some(1) => (ProgressDrawTarget::hidden(), ""),
            Some(_) => {
                (ProgressDrawTarget::stderr(), "{wide_bar} {pos}/{len}, {per_sec:.0}, {eta} left")
            }
            None => (ProgressDrawTarget::stderr(), "{spinner} {pos} frames, {per_sec:.0}"),
        };
        let bar = ProgressBar::with_draw_target(count.map(|count| count as u64), target);
        let bar = bar.with_style(ProgressStyle::with_template(template)?);
        Ok(Output {
            pictures,
            input_folder: input.parent().filter(|_| !input.is_dir()).unwrap_or(input).to_owned(),
            json_path: json.map(Path::to_owned),
            json: None,
            stdout_is_taken: dashes > 0,
            progress: Progress { bar, skipped: Arc::default() },
        })
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    pub fn takes_pictures(&self) -> bool {
        !matches!(self.pictures, Pictures::Nowhere)
    }

    /// The file of a frame's picture, with `suffix` after its name.
    fn path(&self, name: &Name, suffix: &str) -> Result<Option<PathBuf>> {
        let mut path = match &self.pictures {
            Pictures::Nowhere | Pictures::Stdout => return Ok(None),
            Pictures::File(path) => path.clone(),
            Pictures::Folder(folder) => {
                let path = match name {
                    Name::Frame(number) => folder.join(format!("{number:06}.jpg")),
                    // Subfolders are kept, since their pictures may have the same names.
                    Name::File(path) => folder.join(path.strip_prefix(&self.input_folder)?),
                };
                let folder = path.parent().unwrap_or(folder);
                fs::create_dir_all(folder)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
                path
            }
        };
        // A picture is read by its content, so its name may be of a format that cannot be written.
        let writable =
            image::ImageFormat::from_path(&path).is_ok_and(|format| format.writing_enabled());
        let renamed =
            suffix.is_empty() && !writable && matches!(self.pictures, Pictures::Folder(_));
        path.as_mut_os_string().push(if renamed { ".png" } else { suffix });
        Ok(Some(path))
    }

    /// Writes a frame's main picture, which is RGB with no gaps.
    pub fn picture(&mut self, name: &Name, picture: Frame) -> Result<()> {
        if let Pictures::Stdout = self.pictures {
            let mut stdout = io::stdout().lock();
            stdout.write_all(picture.bytes().context("the picture is on the GPU")?)?;
            stdout.flush()?;
        }
        self.path(name, "")?.map_or(Ok(()), |path| Ok(picture.save(path)?))
    }

    pub fn mask(&mut self, name: &Name, mask: Frame) -> Result<()> {
        self.path(name, ".mask.png")?.map_or(Ok(()), |path| Ok(mask.save(path)?))
    }

    /// Writes the classes' numbers, as 16-bit grey.
    pub fn classes(
        &mut self,
        name: &Name,
        classes: &[u16],
        [width, height]: [usize; 2],
    ) -> Result<()> {
        let path = self
            .path(name, ".classes.png")?
            .context("--visualize=classes needs a file or a folder")?;
        let (bytes, grey) = (bytemuck::cast_slice(classes), image::ColorType::L16);
        image::save_buffer(&path, bytes, width as u32, height as u32, grey)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Prints a frame's classes for people, and writes them as JSON.
    pub fn report(&mut self, name: &Name, lines: &[String], classes: Vec<Value>) -> Result<()> {
        let (name, record) = match name {
            Name::File(path) => (
                path.display().to_string(),
                json!({"format": 1, "file": path.to_string_lossy(), "classes": classes}),
            ),
            Name::Frame(number) => (
                format!("frame {number}"),
                json!({"format": 1, "frame": number, "classes": classes}),
            ),
        };
        if let (None, Some(path)) = (&self.json, &self.json_path) {
            self.json = Some(match is_dash(path) {
                true => Box::new(io::stdout()),
                false => Box::new(
                    File::create(path)
                        .with_context(|| format!("cannot write {}", path.display()))?,
                ),
            });
        }
        let found = if lines.is_empty() { "no class".to_owned() } else { lines.join("; ") };
        self.progress.bar.suspend(|| {
            if !self.stdout_is_taken {
                writeln!(io::stdout(), "{name}: {found}")?;
            }
            self.json
                .as_mut()
                .map_or(Ok(()), |json| json.write_all(format!("{record}\n").as_bytes()))
        })?;
        self.progress.bar.inc(1);
        Ok(())
    }

    /// Fails if any frame was skipped, so that scripts notice.
    pub fn finish(self) -> Result<()> {
        let Progress { bar, skipped } = self.progress;
        bar.finish_and_clear();
        let skipped = skipped.load(Ordering::Relaxed);
        ensure!(skipped == 0, "{skipped} of {} frames could not be read", bar.position());
        Ok(())
    }
}
