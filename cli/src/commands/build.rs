//! `trt build`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use nvinfer::{ByteSize, Edition, Metadata};

use crate::args::EngineArgs;
use crate::console::note;
use crate::destination::{self, beside};
use crate::failure::usage;

/// Build an engine from a model
/// More rewrites than this are only counted.
const MOST_REWRITES: usize = 8;

#[derive(clap::Args)]
pub struct Build {
    /// The plan to write; its metadata goes to OUT.engine.json
    #[arg(short, long, value_name = "OUT.engine", required_unless_present = "triton")]
    out: Option<PathBuf>,
    /// Write the plan, as the model's next version, and its config.pbtxt into this Triton repository
    #[arg(long, value_name = "DIR")]
    triton: Option<PathBuf>,
    /// The model's name in the repository [default: its file's, without the extension]
    #[arg(long, value_name = "NAME", requires = "triton")]
    triton_name: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Build {
    pub fn run(self) -> Result<()> {
        let network = self.engine.open_network()?;
        let inputs = self.engine.files(network.model());
        if let Some(out) = &self.out {
            destination::check(out, &inputs)?;
            destination::check(&beside(out, ".json"), &inputs)?;
        }
        let served =
            self.triton.as_ref().map(|repository| self.served(repository, &inputs)).transpose()?;

        let start = Instant::now();
        let plan = self.engine.plan(&network)?;
        let origin = match plan.path() {
            Some(_) => "from the cache".to_owned(),
            None => format!("built in {:.1?}", start.elapsed()),
        };
        self.out.iter().try_for_each(|out| plan.save(out))?;
        served.iter().try_for_each(|folder| plan.save_for_triton(folder))?;
        let size = ByteSize(plan.as_bytes().len() as u64);
        match plan.metadata().map(Metadata::rewrites).unwrap_or_default() {
            few if few.len() <= MOST_REWRITES => few.iter().for_each(|change| note!("{change}")),
            many => note!("{} rewrites; `trt inspect` lists them", many.len()),
        }
        for placed in plan.metadata().map(Metadata::placement).unwrap_or_default() {
            note!("{}  {}", placed.processor, placed.layer);
        }
        for written in self.out.iter().chain(&served) {
            note!("Wrote {} ({size}, {origin})", written.display());
        }
        if let Some(version) = plan.built_by().filter(|_| served.is_some()) {
            let caveat = if version.edition == Edition::Rtx {
                ", which NVIDIA's images do not have"
            } else {
                ""
            };
            note!("Triton must load it with TensorRT {version}{caveat}");
        }
        Ok(())
    }

    /// The model's folder in `repository`, once it is known that it can be written.
    fn served(&self, repository: &Path, inputs: &[PathBuf]) -> Result<PathBuf> {
        let stem = self.engine.model.file.file_stem().unwrap_or_default();
        let name = self.triton_name.as_deref().unwrap_or(stem.as_ref());
        if name.file_name() != Some(name.as_os_str()) {
            return usage(format!("--triton-name: {name:?} is not the name of a folder"));
        }
        let folder = repository.join(name);
        let config = folder.join("config.pbtxt");
        // The first step of the path that is yet to be made, or else the file itself.
        let missing =
            config.ancestors().take_while(|path| *path != Path::new("") && !path.exists());
        destination::check(missing.last().unwrap_or(&config).components().as_path(), inputs)?;
        Ok(folder)
    }
}
