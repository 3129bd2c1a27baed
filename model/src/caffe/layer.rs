//! What a function that lowers one layer works with.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::blobs::Stored;
use super::fault::ensure;
use super::fill::{self, Fill};
use super::net::Definition;
use super::text::Fields;
use super::weights::{Store, shared_names};
use super::{Fault, Parameters};
use crate::import::limits::{Budget, shape_text};
use crate::{DataType, GraphBuilder, ImportOptions, Tensor, Value};

/// An `f32` tensor between layers, with its shape.
#[derive(Clone)]
pub struct Blob {
    pub(super) value: Value,
    pub(super) shape: Vec<usize>,
    /// An estimate of its mean square, by which random weights keep activations near 1.
    pub(super) power: f32,
    /// The part of `power` that has been through a ReLU, and so passes the next one whole.
    pub(super) rectified: f32,
    /// Its values, if they do not depend on any input.
    pub(super) known: Option<Stored>,
}

impl Blob {
    /// Pairs a tensor of the graph with the shape that it has.
    pub fn new(value: Value, shape: impl Into<Vec<usize>>) -> Self {
        Self { value, shape: shape.into(), power: 1.0, rectified: 0.0, known: None }
    }

    /// The tensor in the graph.
    pub fn value(&self) -> Value {
        self.value
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A result of this blob's shape and size of values.
    pub(super) fn like(&self, value: Value) -> Self {
        self.reshaped(value, self.shape.clone())
    }

    /// A result with this blob's size of values.
    pub(super) fn reshaped(&self, value: Value, shape: impl Into<Vec<usize>>) -> Self {
        Self::new(value, shape).with_power(self.power)
    }

    pub(super) fn with_power(self, power: f32) -> Self {
        Self { power, ..self }
    }

    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Resolves an axis that may count from the end.
    pub(super) fn axis(&self, axis: i64) -> Result<usize, Fault> {
        let rank = self.rank() as i64;
        ensure!((-rank..rank).contains(&axis), "there is no axis {axis} in the shape {self}");
        Ok(axis.rem_euclid(rank) as usize)
    }

    pub(super) fn image(&self) -> Result<[usize; 4], Fault> {
        let wrong = |_| format!("it needs a bottom of 4 axes, not of shape {self}").into();
        self.shape[..].try_into().map_err(wrong)
    }
}

/// Shows the shape, as in `1x3x224x224`.
impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shape_text(&self.shape))
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({self})")
    }
}

/// A layer that is being lowered: its definition, its bottoms, its weights and the graph.
pub struct Layer<'a> {
    pub(super) definition: &'a Definition<'a>,
    pub(super) graph: &'a mut GraphBuilder,
    pub(super) bottoms: &'a [Blob],
    /// For each top, whether an output depends on it.
    pub(super) needed: &'a [bool],
    pub(super) store: &'a Store<'a>,
    pub(super) budget: &'a mut Budget,
    pub(super) stored: Vec<Stored>,
    pub(super) taken: usize,
}

impl<'a> Layer<'a> {
    /// The layer's name.
    pub fn name(&self) -> &'a str {
        self.definition.name
    }

    /// The blobs that it reads.
    pub fn bottoms(&self) -> &'a [Blob] {
        self.bottoms
    }

    /// How many blobs the closure must return.
    pub fn top_count(&self) -> usize {
        self.definition.tops.len()
    }

    /// The layer's message of this name, such as `upsample_param`. An absent one has no fields.
    pub fn parameters(&self, name: &str) -> Result<Parameters<'a>, Fault> {
        self.fields(name).map(Parameters)
    }

    /// The graph to add nodes to, at opset 13. They are named after the layer.
    pub fn graph(&mut self) -> &mut GraphBuilder {
        self.graph
    }

    /// The shapes of the layer's trained blobs. There are none where weights are random.
    pub fn weight_shapes(&self) -> Vec<Vec<usize>> {
        self.stored.iter().map(|blob| blob.shape.clone()).collect()
    }

    /// The next trained blob, which must have this shape, leading 1s aside. Every blob must be
    /// taken. Where weights are random, its values lie near 1, or near 0 if it mixes channels.
    pub fn weight(&mut self, shape: &[usize]) -> Result<Tensor, Fault> {
        let fan_in = shape.iter().skip(1).fold(1_usize, |count, &dim| count.saturating_mul(dim));
        let mixes = fan_in > 1 && shape[0] > 1;
        let fill =
            if mixes { Fill::mixing(Fields::default(), fan_in, 1.0) } else { Fill::near(1.0) };
        Ok(Tensor::from_bytes(DataType::F32, shape, &self.take(shape, fill)?.data)?)
    }

    pub(super) fn fields(&self, name: &str) -> Result<Fields<'a>, Fault> {
        let fields = self.definition.fields.message(name)?;
        fields.ignore_if(|name| name == "engine" || name.ends_with("filler"));
        Ok(fields)
    }

    /// The next blob, in this shape.
    pub(super) fn take(&mut self, shape: &[usize], fill: Fill<'_>) -> Result<Stored, Fault> {
        let index = self.taken;
        self.taken += 1;
        let (expected, count) = (shape_text(shape), self.stored.len());
        let holder = self.store.file.map_or("its text".into(), |file| file.display().to_string());
        if let Some(blob) = self.stored.get(index) {
            // Old files pad every shape to four axes.
            let core =
                |shape: &[usize]| shape.iter().position(|&dim| dim != 1).unwrap_or(shape.len());
            ensure!(
                blob.shape[core(&blob.shape)..] == shape[core(shape)..],
                "its blob {index} must have the shape {expected}, but in {holder} it has {}",
                shape_text(&blob.shape)
            );
            return Ok(Stored { shape: shape.to_vec(), data: blob.data.clone() });
        }
        ensure!(
            count == 0,
            "it needs a blob {index} of shape {expected}; {holder} has only {count}"
        );
        match (fill.is_bilinear()?, self.store.seed, self.store.file) {
            (true, ..) => self.spend(shape).and_then(|_| fill::bilinear(shape)),
            (_, Some(seed), file) => {
                if file.is_some() && index == 0 {
                    log::warn!("{holder} lacks {}, whose weights are random", self.definition);
                }
                self.spend(shape)?;
                let own = format!("{}/{index}", self.name());
                let shared = shared_names(self.definition).get(index).copied();
                Ok(fill.random(shape, seed, shared.filter(|name| !name.is_empty()).unwrap_or(&own)))
            }
            (.., Some(_)) => Err(format!(
                "{holder} has no weights under this name; is it truncated, or another network's?"
            ))?,
            (.., None) => Err("it needs weights: give a .caffemodel (--weights), \
                               or ask for random ones (--random-weights)")?,
        }
    }

    /// The next blob, as a constant of the graph.
    pub(super) fn take_constant(
        &mut self,
        role: &str,
        shape: &[usize],
        fill: Fill<'_>,
    ) -> Result<Value, Fault> {
        let blob = self.take(shape, fill)?;
        Ok(self.constant(role, blob))
    }

    pub(super) fn constant(&mut self, role: &str, blob: Stored) -> Value {
        let name = format!("{}/{role}", self.name());
        self.graph.weight(&name, DataType::F32, &blob.shape, blob.data)
    }

    /// A top that does not depend on any input.
    pub(super) fn known(&mut self, blob: Stored) -> Blob {
        let value = self.constant("value", blob.clone());
        Blob { shape: blob.shape.clone(), known: Some(blob), ..Blob::new(value, []) }
    }

    /// Asks leave to compute a constant of this shape, and counts its elements.
    pub(super) fn spend(&mut self, shape: &[usize]) -> Result<usize, Fault> {
        Ok(self.budget.spend(shape)?)
    }
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.definition)
    }
}

pub(super) type Lowering = dyn Fn(&mut Layer<'_>) -> Result<Vec<Blob>, Fault> + Send + Sync;

/// The user's lowerings, by layer type.
#[derive(Clone, Default)]
pub(crate) struct CustomLayers(BTreeMap<String, Arc<Lowering>>);

impl CustomLayers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, kind: &str) -> Option<&Lowering> {
        self.0.get(kind).map(|lowering| &**lowering)
    }
}

impl fmt::Debug for CustomLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl ImportOptions {
    /// Caffe: lowers each layer of type `kind` with a closure, which adds nodes to the graph and
    /// returns the layer's tops. It replaces any built-in lowering of that type.
    ///
    /// ```
    /// use nvinfer_model::caffe::Blob;
    /// use nvinfer_model::{ImportOptions, Model};
    ///
    /// let options = ImportOptions::new().caffe_layer("HardSigmoid", |layer| {
    ///     let [x] = layer.bottoms() else { return Err("it takes one bottom".into()) };
    ///     let slope = layer.parameters("hard_param")?.float("slope")?.unwrap_or(0.2);
    ///     let y = layer.graph().node("HardSigmoid", [x.value()]).attribute("alpha", slope).add();
    ///     Ok(vec![Blob::new(y, x.shape())])
    /// });
    /// let prototxt = r#"
    ///     input: "x" input_shape { dim: [1, 8] }
    ///     layer { name: "gate" type: "HardSigmoid" bottom: "x" top: "y" hard_param { slope: 0.5 } }"#;
    /// assert_eq!(Model::from_bytes(prototxt, &options)?.outputs()[0].name(), "y");
    /// # Ok::<(), nvinfer_model::Error>(())
    /// ```
    pub fn caffe_layer(
        mut self,
        kind: impl Into<String>,
        lower: impl Fn(&mut Layer<'_>) -> Result<Vec<Blob>, Fault> + Send + Sync + 'static,
    ) -> Self {
        self.caffe_layers.0.insert(kind.into(), Arc::new(lower));
        self
    }
}
