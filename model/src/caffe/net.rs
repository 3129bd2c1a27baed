//! A network definition, in either syntax, reduced to the layers that inference uses.

use std::fmt;

use super::Fault;
use super::dims::shapes;
use super::fault::ensure;
use super::text::Fields;
use crate::import::limits::MAX_LAYERS;

/// The old syntax's layer types from number 1 up, with today's names.
const OLD_TYPES: [(&str, &str); 39] = [
    ("ACCURACY", "Accuracy"),
    ("BNLL", "BNLL"),
    ("CONCAT", "Concat"),
    ("CONVOLUTION", "Convolution"),
    ("DATA", "Data"),
    ("DROPOUT", "Dropout"),
    ("EUCLIDEAN_LOSS", "EuclideanLoss"),
    ("FLATTEN", "Flatten"),
    ("HDF5_DATA", "HDF5Data"),
    ("HDF5_OUTPUT", "HDF5Output"),
    ("IM2COL", "Im2col"),
    ("IMAGE_DATA", "ImageData"),
    ("INFOGAIN_LOSS", "InfogainLoss"),
    ("INNER_PRODUCT", "InnerProduct"),
    ("LRN", "LRN"),
    ("MULTINOMIAL_LOGISTIC_LOSS", "MultinomialLogisticLoss"),
    ("POOLING", "Pooling"),
    ("RELU", "ReLU"),
    ("SIGMOID", "Sigmoid"),
    ("SOFTMAX", "Softmax"),
    ("SOFTMAX_LOSS", "SoftmaxWithLoss"),
    ("SPLIT", "Split"),
    ("TANH", "TanH"),
    ("WINDOW_DATA", "WindowData"),
    ("ELTWISE", "Eltwise"),
    ("POWER", "Power"),
    ("SIGMOID_CROSS_ENTROPY_LOSS", "SigmoidCrossEntropyLoss"),
    ("HINGE_LOSS", "HingeLoss"),
    ("MEMORY_DATA", "MemoryData"),
    ("ARGMAX", "ArgMax"),
    ("THRESHOLD", "Threshold"),
    ("DUMMY_DATA", "DummyData"),
    ("SLICE", "Slice"),
    ("MVN", "MVN"),
    ("ABSVAL", "AbsVal"),
    ("SILENCE", "Silence"),
    ("CONTRASTIVE_LOSS", "ContrastiveLoss"),
    ("EXP", "Exp"),
    ("DECONVOLUTION", "Deconvolution"),
];

/// The network's fields that steer training, logging or NVCaffe's choice of kernels.
const HARMLESS: &[&str] = &[
    "name",
    "force_backward",
    "debug_info",
    "default_forward_type",
    "default_backward_type",
    "default_forward_math",
    "default_backward_math",
    "default_conv_algos_override",
    "default_cudnn_math_override",
    "global_grad_scale",
    "global_grad_scale_adaptive",
    "reduce_buckets",
    "eltwise_mem_sharing",
    "engine",
    "mem_param",
];

pub(super) struct Net<'a> {
    /// Those declared outside any layer.
    pub inputs: Vec<Declared<'a>>,
    pub layers: Vec<Definition<'a>>,
}

/// A blob that comes from outside the network. Its shape is checked only if it is used.
pub(super) struct Declared<'a> {
    pub name: &'a str,
    pub shape: Option<Vec<i64>>,
}

/// One layer as the file describes it.
pub(super) struct Definition<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub bottoms: Vec<&'a str>,
    pub tops: Vec<&'a str>,
    pub fields: Fields<'a>,
}

impl<'a> Net<'a> {
    pub fn read(fields: Fields<'a>) -> Result<Self, Fault> {
        let (mut all, old): (Vec<Fields>, Vec<Fields>) =
            (fields.all("layer")?, fields.all("layers")?);
        if let (Some(new), Some(old)) = (all.first(), old.first()) {
            let message = "the file mixes `layer` with the older `layers`; Caffe takes only one";
            return Err(Fault::at(new.at.max(old.at), message));
        }
        all.extend(old);
        ensure!(all.len() <= MAX_LAYERS, "it has more than the limit of {MAX_LAYERS} layers");

        let state = State::read(fields.message("state")?)?;
        let inputs = declared_inputs(fields)?;
        fields.ignore(HARMLESS);
        fields.refuse_unread_here()?;
        ensure!(!all.is_empty(), "it has no layers, so it is truncated or no Caffe network");

        let mut layers = Vec::with_capacity(all.len());
        for fields in all {
            let layer = Definition::read(fields)?;
            if state.includes(fields).map_err(|fault| layer.blame(fault))? {
                layers.push(layer);
            }
        }
        Ok(Self { inputs, layers })
    }
}

fn declared_inputs(fields: Fields<'_>) -> Result<Vec<Declared<'_>>, Fault> {
    let names: Vec<&str> = fields.all("input")?;
    let dims: Vec<i64> = fields.all("input_dim")?;
    let mut shapes = shapes(fields, "input_shape")?;
    let inputs = names.len();
    if !dims.is_empty() {
        ensure!(shapes.is_empty(), "it has both `input_dim` and `input_shape`");
        let (needed, given) = (4 * inputs, dims.len());
        ensure!(given == needed, "{inputs} `input` need {needed} `input_dim`, not {given}");
        shapes = dims.chunks(4).map(<[i64]>::to_vec).collect();
    }
    let given = shapes.len();
    ensure!(given == 0 || given == inputs, "it has {inputs} `input` but {given} `input_shape`");
    let mut shapes = shapes.into_iter();
    Ok(names.into_iter().map(|name| Declared { name, shape: shapes.next() }).collect())
}

impl<'a> Definition<'a> {
    fn read(fields: Fields<'a>) -> Result<Self, Fault> {
        if fields.has("layer") {
            let message = "`layer` inside `layers` is Caffe's first syntax, of 2013; \
                           convert the file with Caffe's upgrade_net_proto_text";
            return Err(Fault::at(fields.at, message));
        }
        let (bottoms, tops): (Vec<_>, Vec<_>) = (fields.all("bottom")?, fields.all("top")?);
        let name = fields.get("name")?.or(tops.first().copied()).unwrap_or_default();
        let untyped = || Fault::at(fields.at, format!("layer {name:?} has no `type`"));
        let kind = fields.spelling("type")?.ok_or_else(untyped)?;
        let number = kind.parse::<usize>().ok();
        let old = (1..).zip(OLD_TYPES).find(|&(at, (old, _))| old == kind || number == Some(at));
        Ok(Self { name, kind: old.map_or(kind, |(_, (_, new))| new), bottoms, tops, fields })
    }

    /// Adds this layer's name, type and place to a fault.
    pub fn blame(&self, fault: impl Into<Fault>) -> Fault {
        fault.into().within(self.fields.at, self)
    }
}

impl fmt::Display for Definition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer {:?} ({})", self.name, self.kind.escape_debug())
    }
}

/// What `include` and `exclude` rules are matched against. The phase is always TEST.
struct State<'a> {
    level: i64,
    stages: Vec<&'a str>,
}

impl<'a> State<'a> {
    fn read(fields: Fields<'a>) -> Result<Self, Fault> {
        fields.ignore(&["phase"]);
        let mut state = Self { level: fields.or("level", 0)?, stages: fields.all("stage")? };
        if state.stages.is_empty() {
            // Files that hold every stage, as DIGITS writes them, give inference this name.
            state.stages.push("deploy");
        }
        state.stages.sort_unstable();
        fields.refuse_unread().map(|()| state)
    }

    fn includes(&self, layer: Fields<'_>) -> Result<bool, Fault> {
        let matches = |name| -> Result<Vec<bool>, Fault> {
            layer.all(name)?.into_iter().map(|rule| self.meets(rule)).collect()
        };
        let (include, exclude) = (matches("include")?, matches("exclude")?);
        ensure!(include.is_empty() || exclude.is_empty(), "it has both `include` and `exclude`");
        Ok(if include.is_empty() { !exclude.contains(&true) } else { include.contains(&true) })
    }

    fn meets(&self, rule: Fields<'_>) -> Result<bool, Fault> {
        let has = |stage: &&str| self.stages.binary_search(stage).is_ok();
        let conditions = [
            rule.choice("phase", 0, &["TRAIN", "TEST"])? != Some("TRAIN"),
            rule.or("min_level", self.level)? <= self.level,
            rule.or("max_level", self.level)? >= self.level,
            rule.all("stage")?.iter().all(has),
            !rule.all("not_stage")?.iter().any(has),
        ];
        rule.refuse_unread().map(|()| !conditions.contains(&false))
    }
}
