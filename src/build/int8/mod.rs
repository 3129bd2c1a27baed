//! INT8 builds: by Q/DQ nodes in the model, or through TensorRT's own calibrator.

mod calibrator;
mod explicit;
mod implicit;

use std::sync::Arc;

pub(super) use calibrator::Calibrating;
pub(super) use explicit::{measured_engine, scales};
pub(super) use implicit::configure;
use nvinfer_model::{CalibrationCache, Model, Rewrite, Rewritten, Target};

use super::options::Options;
use super::prepare::{self, Reader};
use super::{Builder, Kind, Source, compile, fp32};
use crate::build::Precision;
use crate::build::calibration::{Calibration, Calibrator};
use crate::error::{Result, invalid};
use crate::trt::TensorRt;

const OPTION: &str = "calibration";

impl Options {
    pub fn calibration(&self) -> Option<&Calibration> {
        match &self.precision {
            Precision::Int8(calibration) => Some(calibration),
            _ => None,
        }
    }

    /// Whether the scales go to TensorRT beside the network, instead of in it.
    fn is_implicit(
        &self,
        calibration: &Calibration,
        nvidia_parser: bool,
        trt: Option<TensorRt>,
    ) -> Result<bool> {
        let can = trt.map(|trt| trt.capabilities());
        self.is_implicit_with(calibration, nvidia_parser, can.is_none_or(|can| can.calibrator))
    }

    fn is_implicit_with(
        &self,
        calibration: &Calibration,
        nvidia_parser: bool,
        has_calibrator: bool,
    ) -> Result<bool> {
        // From TensorRT 11 on, a DLA takes its precision from the tensors' types as the GPU does.
        let needed = match (nvidia_parser, self.dla.filter(|_| has_calibrator)) {
            (true, _) => "NVIDIA's Caffe and UFF parsers take",
            (false, Some(_)) => "a DLA takes",
            (false, None) => return Ok(calibration.calibrator == Some(Calibrator::TensorRt)),
        };
        if calibration.is_in_model()
            || calibration.calibrator.is_some_and(|chosen| chosen != Calibrator::TensorRt)
        {
            let reason =
                format!("{needed} no Q/DQ nodes: give TensorRT's calibrator data or a cache");
            return invalid(OPTION, reason);
        }
        Ok(true)
    }
}

/// Does to `model` what INT8 calls for, if anything. `trt` is the TensorRT that is to build it.
pub(super) fn prepare(
    model: &mut Model,
    source: &Model,
    settings: &Builder,
    trt: Option<TensorRt>,
) -> Result<Vec<Rewritten>> {
    let options = &settings.options;
    let Some(calibration) = options.calibration() else { return Ok(Vec::new()) };
    let implicit = options.is_implicit(calibration, false, trt)?;
    match (calibration.is_in_model(), model.is_quantized()) {
        (true, true) => {
            // Without the option, lowering would move these to floats.
            let convolves = model.operations().any(|(_, operation)| operation.starts_with("Conv"));
            trt.filter(|_| convolves).map_or(Ok(()), explicit::require_convolutions)?;
            return Ok(Vec::new());
        }
        (true, false) => {
            return invalid(OPTION, "the model has no Q/DQ nodes, so INT8 needs data or a cache");
        }
        (false, true) => {
            return invalid(OPTION, "the model has Q/DQ nodes already, and takes no other scales");
        }
        (false, false) => {}
    }
    let rewritten = fold(model, options)?;
    match trt {
        _ if !implicit => {
            let pinned = fp32::pinned_nodes(options, [source, model], &rewritten)?;
            let calibration = pinned.into_iter().fold(calibration.clone(), Calibration::skip);
            explicit::quantize(model, settings, &calibration, trt)?
        }
        Some(_) => {}
        None => return invalid(OPTION, "TensorRT's calibrator gives an engine, and no ONNX"),
    }
    Ok(rewritten)
}

/// Other rewrites wait until afterwards, so that what they add is not quantised.
fn fold(model: &mut Model, options: &Options) -> Result<Vec<Rewritten>> {
    let mut folds = vec![Rewrite::NoOps, Rewrite::Affine];
    folds.retain(|fold| options.rewrites.as_ref().is_none_or(|chosen| chosen.contains(fold)));
    Ok(model.rewrite(&folds)?)
}

impl Builder {
    /// Runs the calibration of [`Precision::Int8`], and gives the scales of all activations, to be
    /// saved or passed to [`Calibration::cache`].
    ///
    /// TensorRT's own calibrator runs only within a build, so with that this takes as long as one.
    pub fn calibrate<'a>(&self, source: impl Into<Source<'a>>) -> Result<CalibrationCache> {
        self.options.check()?;
        let source = source.into().0;
        let Some(calibration) = self.options.calibration().filter(|chosen| chosen.has_data())
        else {
            return invalid(OPTION, "there is no data to calibrate on");
        };
        let trt = self.trt.or_else(|| self.options.dla.and_then(|_| TensorRt::load().ok()));
        let implicit =
            self.options.is_implicit(calibration, !matches!(source, Kind::Model(_)), trt)?;
        if let (Kind::Model(model), false) = (source, implicit) {
            if model.is_quantized() {
                return invalid(OPTION, "the model has Q/DQ nodes already");
            }
            let reader = self.trt.map_or(Reader::Other(Target::ONNX), Reader::Loaded);
            let mut model = prepare::shaped(model, self, reader)?;
            fold(&mut model, &self.options)?;
            return explicit::scales(&model, self, calibration).map(Arc::unwrap_or_clone);
        }
        let mut calibration = calibration.clone();
        let written = Arc::clone(calibration.written.insert(Arc::default()));
        let settings = self.resolved(source)?.precision(Precision::Int8(calibration));
        let trt = self.start()?;
        implicit::require_calibrator(trt)?;
        compile::compile(&settings, trt, Some(self.gpu()?), source)?;
        match written.get() {
            Some(bytes) => Ok(CalibrationCache::from_bytes(bytes)?),
            None => crate::build::calibration::unusable("TensorRT's calibrator wrote no cache"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::Dla;

    #[test]
    fn a_dla_gets_q_dq_nodes_where_there_is_no_calibrator() {
        let options = Options { dla: Some(Dla::core(0)), ..Options::default() };
        let is_implicit = |calibration, has_calibrator| {
            options.is_implicit_with(&calibration, false, has_calibrator).ok()
        };
        assert_eq!(is_implicit(Calibration::timing_only(), true), Some(true));
        assert_eq!(is_implicit(Calibration::timing_only(), false), Some(false));
        assert_eq!(is_implicit(Calibration::in_model(), true), None);
        assert_eq!(is_implicit(Calibration::in_model(), false), Some(false));
    }
}
