//! A batcher's options, and the layout that follows from them.

use std::collections::BTreeSet;
use std::time::Duration;

use nvinfer_model::Tensor;

use super::Batcher;
use super::batch::Lane;
use super::lane::GpuLane;
use super::layout::{InputLayout, Layout, ladder};
use super::scheduler::Workers;
use crate::engine::Engine;
use crate::error::{Result, TensorFault, invalid};

/// An axis of an engine's inputs: a `&str` is its name in the model, and a `usize` is its index in
/// each input where that axis varies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axis {
    /// By name, which needs the plan's metadata.
    Named(String),
    /// By index, counted from the batch.
    Index(usize),
}

impl From<&str> for Axis {
    fn from(name: &str) -> Self {
        Axis::Named(name.to_owned())
    }
}

impl From<usize> for Axis {
    fn from(index: usize) -> Self {
        Axis::Index(index)
    }
}

/// The options of a [`Batcher`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BatcherBuilder {
    engines: Vec<Engine>,
    contexts: Option<usize>,
    padding: Option<(Axis, f64)>,
    fillers: Vec<(String, f64)>,
    batch_sizes: Option<Vec<usize>>,
    lengths: Option<Vec<usize>>,
    capacity: usize,
    max_wait: Duration,
    assumes_apart: bool,
    allows_nan: bool,
}

impl BatcherBuilder {
    pub(super) fn new(engine: &Engine) -> Self {
        BatcherBuilder {
            engines: vec![engine.clone()],
            contexts: None,
            padding: None,
            fillers: Vec::new(),
            batch_sizes: None,
            lengths: None,
            capacity: crate::serve::DEFAULT_CAPACITY,
            max_wait: Duration::ZERO,
            assumes_apart: false,
            allows_nan: false,
        }
    }

    /// Joins requests that differ along `axis`, by padding its end with `value`. Outputs with that
    /// length are cut back. Without this, only requests of one shape are joined.
    ///
    /// The model must ignore the padding, as one does whose attention mask is padded with 0.
    pub fn pad(mut self, axis: impl Into<Axis>, value: impl Into<f64>) -> Self {
        self.padding = Some((axis.into(), value.into()));
        self
    }

    /// Pads the input `name` with another value than the rest.
    pub fn pad_input(mut self, name: impl Into<String>, value: impl Into<f64>) -> Self {
        self.fillers.push((name.into(), value.into()));
        self
    }

    /// The lengths to pad to. The default is 16, 32, 48, 64, 96, 128 and so on, up to the engine's.
    pub fn lengths(mut self, lengths: impl Into<Vec<usize>>) -> Self {
        self.lengths = Some(lengths.into());
        self
    }

    /// The numbers of rows to pad to. The default is 1, 2, 4 and so on, up to the engine's.
    pub fn batch_sizes(mut self, sizes: impl Into<Vec<usize>>) -> Self {
        self.batch_sizes = Some(sizes.into());
        self
    }

    /// How many batches run at once on each engine. The default is 2, or 1 where a second context
    /// would load the weights again.
    pub fn contexts(mut self, count: usize) -> Self {
        self.contexts = Some(count);
        self
    }

    /// Also uses `engine`, which is the same network on another GPU.
    pub fn also_on(mut self, engine: &Engine) -> Self {
        self.engines.push(engine.clone());
        self
    }

    /// The most requests that are queued. The default is 1024.
    pub fn queue_capacity(mut self, requests: usize) -> Self {
        self.capacity = requests;
        self
    }

    /// Lets a request wait this long for its batch to fill. By default a free context takes
    /// whatever is queued.
    pub fn max_wait(mut self, longest: Duration) -> Self {
        self.max_wait = longest;
        self
    }

    /// Takes your word that no sample affects another, where the builder could not show it or the
    /// plan has no metadata. If that is wrong, one caller's data changes another's answer.
    pub fn assume_independent_samples(mut self) -> Self {
        self.assumes_apart = true;
        self
    }

    /// Lets an answer hold NaN. By default its request fails, in any precision.
    pub fn allow_nan(mut self) -> Self {
        self.allows_nan = true;
        self
    }

    /// Compiles and captures each size, in each context, and starts the workers. It uses the
    /// engine's first optimisation profile.
    pub fn build(self) -> Result<Batcher> {
        let first = &self.engines[0];
        let ends = |it: &Engine| {
            (it.inputs().to_vec(), it.outputs().to_vec(), it.optimization_profiles()[0].clone())
        };
        if self.engines.iter().any(|other| ends(other) != ends(first)) {
            return invalid("also_on", "the engines differ in their inputs, outputs or ranges");
        }
        let contexts = self
            .contexts
            .unwrap_or(1 + usize::from(first.tensorrt().capabilities().shared_profiles));
        for (option, count) in [("contexts", contexts), ("queue_capacity", self.capacity)] {
            if count == 0 {
                return invalid(option, "it must be at least 1");
            }
        }
        let mut layout = self.layout(first)?;
        if !self.assumes_apart && layout.inputs.iter().any(|input| input.range.max[0] > 1) {
            self.engines.iter().try_for_each(check_samples_apart)?;
        }
        let mut lanes: Vec<Box<dyn Lane>> = Vec::new();
        for engine in self.engines.iter().cycle().take(contexts.saturating_mul(self.engines.len()))
        {
            let (lane, outputs) = GpuLane::warm(engine, &layout)?;
            lanes.push(Box::new(lane));
            layout.outputs = outputs;
        }
        Ok(Batcher { workers: Workers::start(layout, lanes, self.capacity, self.max_wait)? })
    }

    fn layout(&self, engine: &Engine) -> Result<Layout> {
        let inputs =
            engine.inputs().iter().map(|input| self.input(engine, input.name(), input.data_type()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let packed = engine
            .inputs()
            .iter()
            .chain(engine.outputs())
            .find(|it| it.data_type().size().is_none());
        if let Some(tensor) = packed {
            return invalid("batcher", format!("the rows of {tensor} need not start at a byte"));
        }
        if let Some((name, _)) = self
            .fillers
            .iter()
            .find(|(name, _)| inputs.iter().all(|it| it.name != *name || it.padded.is_empty()))
        {
            return invalid("pad_input", format!("no input {name:?} is padded"));
        }
        // The bounds that all of these axes share.
        let bounds = |axes: &dyn Fn(&InputLayout) -> Vec<usize>| {
            let all = inputs.iter().flat_map(|it| {
                axes(it).into_iter().map(|at| (it.range.min[at].max(1), it.range.max[at]))
            });
            all.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))
        };
        let Some((fewest, most)) = bounds(&|_| vec![0]).filter(|(fewest, most)| fewest <= most)
        else {
            return invalid(
                "batcher",
                "the inputs have no first axis in common that could be the batch",
            );
        };
        let batch_sizes = sizes(
            "batch_sizes",
            &self.batch_sizes,
            [fewest, most],
            ladder(fewest, most, usize::MAX),
        )?;
        let lengths = match (bounds(&|it| it.padded.clone()), &self.padding) {
            (Some((least, most)), _) => {
                sizes("lengths", &self.lengths, [least, most], ladder(least.max(16), most, 32))?
            }
            (None, Some((axis, _))) => {
                let named = inputs.iter().flat_map(|it| {
                    (1..it.range.max.len()).filter_map(|at| axis_name(engine, &it.name, at))
                });
                let named = BTreeSet::from_iter(named);
                return invalid(
                    "pad",
                    format!(
                        "no input varies along {axis:?} after its batch; the named axes are {named:?}"
                    ),
                );
            }
            (None, None) if self.lengths.is_some() => {
                return invalid("lengths", "no axis is padded");
            }
            (None, None) => vec![0],
        };
        Ok(Layout {
            inputs,
            outputs: Vec::new(),
            batch_sizes,
            lengths,
            allows_nan: self.allows_nan,
        })
    }

    fn input(
        &self,
        engine: &Engine,
        name: &str,
        data_type: nvinfer_model::DataType,
    ) -> Result<InputLayout> {
        let profile = &engine.optimization_profiles()[0];
        let range = profile
            .shape_range(name)
            .filter(|it| !it.max.is_empty() && profile.value_range(name).is_none());
        let reason = "it is a scalar or a shape tensor, so it has no row for each sample";
        let range = range.ok_or_else(|| TensorFault::Unusable { reason }.of(name))?.clone();
        let Some((axis, value)) = &self.padding else {
            return Ok(InputLayout {
                name: name.to_owned(),
                data_type,
                range,
                padded: Vec::new(),
                filler: Vec::new(),
            });
        };
        let is_chosen = |&at: &usize| match axis {
            Axis::Index(index) => at == *index,
            Axis::Named(wanted) => axis_name(engine, name, at) == Some(wanted),
        };
        let padded = Vec::from_iter(
            (1..range.max.len())
                .filter(|&at| range.min[at].max(1) < range.max[at])
                .filter(is_chosen),
        );
        let value = self.fillers.iter().rfind(|it| it.0 == name).map_or(*value, |it| it.1);
        let filler = match padded.is_empty() {
            true => Vec::new(),
            false => Tensor::scalar(value).cast(data_type)?.as_bytes().to_vec(),
        };
        Ok(InputLayout { name: name.to_owned(), data_type, range, padded, filler })
    }
}

/// The `chosen` sizes in order, if they are within the engine's bounds, or else the `usual` ones.
fn sizes(
    option: &'static str,
    chosen: &Option<Vec<usize>>,
    [least, most]: [usize; 2],
    usual: Vec<usize>,
) -> Result<Vec<usize>> {
    let mut sizes = chosen.clone().unwrap_or(usual);
    sizes.sort_unstable();
    sizes.dedup();
    match sizes.is_empty() || sizes.iter().any(|size| !(least..=most).contains(size)) {
        true => {
            invalid(option, format!("the engine takes {least} to {most}, and these are {sizes:?}"))
        }
        false => Ok(sizes),
    }
}

fn axis_name<'a>(engine: &'a Engine, input: &str, axis: usize) -> Option<&'a str> {
    engine.metadata()?.axis_name(input, axis)
}

fn check_samples_apart(engine: &Engine) -> Result<()> {
    let reason = match engine.metadata() {
        Some(metadata) if metadata.has_independent_samples() => return Ok(()),
        Some(metadata) => metadata.why_samples_may_mix(),
        None => None,
    };
    let reason = reason.unwrap_or("its plan does not record that they cannot");
    let advice = "if they cannot, say so with `assume_independent_samples`";
    invalid("batcher", format!("the engine's samples may affect one another: {reason}; {advice}"))
}
