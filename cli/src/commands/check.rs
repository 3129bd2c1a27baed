//! `trt check`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use nvinfer::check::{self, Checked, Report};
use nvinfer::{Model, Plan};
use serde_json::{Value, json};

use crate::args::{DataArgs, EngineArgs, Network, Tensors, lacks_gpu};
use crate::console::{self, note, say};
use crate::destination::{self, beside};
use crate::failure::{Mismatch, usage};

/// Compare an engine with a reference, and find the layer at fault; exits with 3 if they differ
#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    data: DataArgs,
    /// The largest relative error that passes [default: 1e-2; 5e-2 for bf16 and int8; 1e-4 for fp32 without TF32]
    #[arg(long, value_name = "ERROR", allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// Build no engine: run the converted model on the CPU in its place
    #[arg(long)]
    cpu: bool,
    /// Compare with an FP32 engine, for a model that the CPU cannot run
    #[arg(long, conflicts_with = "cpu")]
    against_fp32_engine: bool,
    /// Check this engine, which was built from the model, instead of building one
    #[arg(long = "engine", value_name = "FILE", conflicts_with_all = ["cpu", "fix", "no_locate"])]
    plan: Option<PathBuf>,
    /// On failure, do not look for the layer, which takes 3 builds or more
    #[arg(long)]
    no_locate: bool,
    /// Find layers to keep in FP32 so that the check passes, and save them for --with-fix
    #[arg(long)]
    fix: bool,
    /// Where to save the fix [default: MODEL.fix.json]
    #[arg(short, long, value_name = "FILE", requires = "fix")]
    out: Option<PathBuf>,
    /// The most builds to spend on making the fix smaller [default: 24]
    #[arg(long, value_name = "N", requires = "fix")]
    max_builds: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Check {
    pub fn run(self) -> Result<()> {
        if self.engine.model.is_engine() {
            return usage("the reference needs the model: trt check MODEL --engine FILE");
        }
        let network = self.engine.open_network()?;
        let Some(model) = network.model() else {
            return usage("--parser nvidia gives no model: build first, and give --engine FILE");
        };
        let out = self.destination(model)?;
        let data =
            if self.data.is_empty() { Tensors::new() } else { self.data.read(&model.inputs())? };
        if data.is_empty() {
            note!("note: noise stands in for data, and may miss what real inputs do; add --data");
        }
        let json = self.check(&network, model, data, out).map_err(advise)?;
        if self.json {
            say!("{json:#}")?;
        }
        let is_good = json["passed"] == true || !json["fix"].is_null();
        if is_good { Ok(()) } else { Err(Mismatch.into()) }
    }

    /// Where the fix goes. It may replace an earlier one, which it includes.
    fn destination(&self, model: &Model) -> Result<Option<PathBuf>> {
        if !self.fix {
            return Ok(None);
        }
        let out = self.out.clone().unwrap_or_else(|| beside(&self.engine.model.file, ".fix.json"));
        let mut inputs = [self.engine.files(Some(model)), self.data.files()].concat();
        inputs.retain(|input| Some(input) != self.engine.model.graph.with_fix.as_ref());
        destination::check(&out, &inputs)?;
        Ok(Some(out))
    }

    /// Prints the text as it comes, and gives the JSON.
    fn check(
        &self,
        network: &Network,
        model: &Model,
        data: Tensors,
        out: Option<PathBuf>,
    ) -> Result<Value> {
        let args = &self.engine;
        let builder = if self.cpu {
            args.tuning.refuse("--cpu, which builds no engine")?;
            args.runtime.refuse("--cpu, which builds no engine")?;
            args.model.graph.builder_on_cpu()?
        } else {
            if self.plan.is_some() {
                args.tuning.refuse("--engine, which is already built")?;
                args.model.graph.refuse("--engine, which is already built")?;
            }
            args.runtime.gpu()?;
            args.builder(network, &data)?.0
        };
        let mut check = check::Check::new(&builder, model);
        check = (!data.is_empty()).then_some(data).into_iter().fold(check, check::Check::data);
        check = self.tolerance.into_iter().fold(check, check::Check::tolerance);
        check = self.max_builds.into_iter().fold(check, check::Check::max_builds);
        check = if self.cpu { check.on_cpu() } else { check };
        check = if self.against_fp32_engine { check.against_fp32_engine() } else { check };

        let (bar, verb) = (Mutex::new(None), if self.cpu { "Conversion" } else { "Build" });
        let check = check.on_build(move |number, purpose| {
            let mut bar = bar.lock().unwrap_or_else(PoisonError::into_inner);
            *bar = Some(console::working(format!("{verb} {number}: {purpose}")));
        });
        if let Some(path) = &self.plan {
            let engine = args.runtime.engine(&args.runtime.place(Plan::open(path)?)?)?;
            return self.show(&check.run_engine(&engine)?);
        }
        let mut checked = check.run()?;
        let mut json = self.show(checked.report())?;
        if !self.no_locate
            && let Some(divergence) = checked.locate()?
        {
            self.print(&divergence)?;
            json["divergence"] = json!(divergence);
        }
        if let Some(out) = out {
            json["fix"] = self.mend(&mut checked, out)?;
        }
        json["builds"] = json!(checked.builds());
        Ok(json)
    }

    fn show(&self, report: &Report) -> Result<Value> {
        self.print(report)?;
        Ok(json!(report))
    }

    fn mend(&self, checked: &mut Checked, out: PathBuf) -> Result<Value> {
        let Some((fix, report)) = checked.fix()? else {
            self.print(
                "No fix: keeping layers in FP32 does not bring this precision within the tolerance",
            )?;
            return Ok(Value::Null);
        };
        let layers = Vec::from_iter(fix.layers());
        let names = if layers.is_empty() { "nothing".to_owned() } else { layers.join(", ") };
        let tf32 = if fix.allows_tf32() { "" } else { " and TF32 off" };
        self.print(format_args!(
            "With {names} in FP32{tf32}, the error is {:.1e}",
            report.error()
        ))?;
        fix.save(&out)?;
        note!("Wrote {0}; build with --with-fix {0}", out.display());
        let file = out.to_string_lossy();
        Ok(
            json!({ "file": file, "keep_fp32": layers, "tf32": fix.allows_tf32(), "report": report }),
        )
    }

    fn print(&self, text: impl std::fmt::Display) -> Result<()> {
        if self.json { Ok(()) } else { say!("{text}") }
    }
}

fn advise(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(cause) if lacks_gpu(cause) => {
            anyhow!("{error}\n`trt check MODEL --cpu` checks the converted model, with no engine")
        }
        Some(nvinfer::Error::Model(nvinfer::model::Error::Reference(_))) => {
            anyhow!("{error}\nWith a GPU, --against-fp32-engine needs no CPU reference")
        }
        _ => error,
    }
}
