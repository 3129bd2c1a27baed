//! Writes a graph and evaluates it in one go, by TensorFlow's definitions.

use super::array::indices;
use super::{Array, Case, DT_FLOAT32, DT_INT32, Field, File};

/// A node, and what it computes.
#[derive(Clone, Debug)]
pub struct Value {
    /// The node's name.
    pub id: String,
    /// Its result.
    pub array: Array,
}

/// A graph in the making. Each method adds one UFF operation.
#[derive(Debug)]
pub struct Net {
    file: File,
    inputs: Vec<(String, Array)>,
    nodes: usize,
    batch: usize,
    pub(super) channels_first: bool,
}

impl Net {
    /// An empty NHWC graph, evaluated on `batch` samples. The file leaves the batch unknown.
    pub fn new(batch: usize) -> Self {
        Self { file: File::default(), inputs: Vec::new(), nodes: 0, batch, channels_first: false }
    }

    /// Makes the layers that follow take NCHW data.
    pub fn use_channels_first(&mut self) {
        self.channels_first = true;
    }

    /// Marks `output` and finishes the file.
    pub fn finish(mut self, name: &str, output: Value) -> Case {
        Case {
            name: name.into(),
            bytes: self.file.output(&output.id).to_bytes(),
            inputs: self.inputs,
            channels_first: self.channels_first,
            output: output.id,
            expected: output.array,
        }
    }

    fn name(&mut self, kind: &str) -> String {
        self.nodes += 1;
        format!("{}_{}", kind.to_lowercase(), self.nodes)
    }

    pub(super) fn add(
        &mut self,
        operation: &str,
        inputs: &[&Value],
        fields: &[(&str, Field)],
        array: Array,
    ) -> Value {
        let id = self.name(operation);
        let inputs: Vec<&str> = inputs.iter().map(|input| input.id.as_str()).collect();
        self.file.node(&id, operation, &inputs, fields);
        Value { id, array }
    }

    /// An input in `low..high`. `sample` is its shape without the batch.
    pub fn input_in(&mut self, sample: &[usize], low: f32, high: f32) -> Value {
        let id = self.name("input");
        let stored: Vec<i64> = [-1].into_iter().chain(sample.iter().map(|&s| s as i64)).collect();
        self.file.input(&id, &stored);
        let array = Array::random(&id, &[&[self.batch], sample].concat(), low, high);
        self.inputs.push((id.clone(), array.clone()));
        Value { id, array }
    }

    /// An input of both signs.
    pub fn input(&mut self, sample: &[usize]) -> Value {
        self.input_in(sample, -2.0, 2.0)
    }

    /// A constant in `low..high`.
    pub fn weights_in(&mut self, shape: &[usize], low: f32, high: f32) -> Value {
        let id = self.name("weights");
        let array = Array::random(&id, shape, low, high);
        self.file.floats(&id, shape, &array.values);
        Value { id, array }
    }

    /// A constant of both signs.
    pub fn weights(&mut self, shape: &[usize]) -> Value {
        self.weights_in(shape, -1.0, 1.0)
    }

    /// An INT32 constant.
    pub fn ints(&mut self, shape: &[usize], values: &[i32]) -> Value {
        let id = self.name("ints");
        self.file.ints(&id, shape, values);
        let values = values.iter().map(|&value| value as f32).collect();
        Value { id, array: Array { shape: shape.to_vec(), values } }
    }

    /// An INT32 constant of rank 1.
    pub fn list(&mut self, values: &[i32]) -> Value {
        self.ints(&[values.len()], values)
    }

    /// `tf.identity`.
    pub fn identity(&mut self, x: &Value) -> Value {
        self.add("Identity", &[x], &[], x.array.clone())
    }

    /// A `Unary` node.
    pub fn unary(&mut self, func: &str, x: &Value) -> Value {
        let function: fn(f32) -> f32 = match func {
            "neg" => |x| -x,
            "exp" => f32::exp,
            "log" => f32::ln,
            "abs" => f32::abs,
            "square" => |x| x * x,
            "sqrt" => f32::sqrt,
            "rsqrt" => |x| x.powf(-0.5),
            "sin" => f32::sin,
            "cos" => f32::cos,
            "tan" => f32::tan,
            "sinh" => f32::sinh,
            "cosh" => f32::cosh,
            "asin" => f32::asin,
            "acos" => f32::acos,
            "atan" => f32::atan,
            "asinh" => f32::asinh,
            "acosh" => f32::acosh,
            "atanh" => f32::atanh,
            "ceil" => f32::ceil,
            "floor" => f32::floor,
            _ => panic!("no unary function {func}"),
        };
        self.add("Unary", &[x], &[("func", func.into())], x.array.map(function))
    }

    /// An `Activation` node.
    pub fn activation(&mut self, func: &str, x: &Value) -> Value {
        let function: fn(f32) -> f32 = match func {
            "relu" => |x| if x > 0.0 { x } else { 0.0 },
            "relu6" => |x| x.clamp(0.0, 6.0),
            "tanh" => f32::tanh,
            "sigmoid" => |x| 0.5 + 0.5 * (x / 2.0).tanh(),
            "elu" => |x| if x > 0.0 { x } else { x.exp() - 1.0 },
            "selu" => |x| if x > 0.0 { 1.050701 * x } else { 1.7580993 * (x.exp() - 1.0) },
            "softsign" => |x| x / (x.abs() + 1.0),
            "softplus" => |x| (x.exp() + 1.0).ln(),
            _ => panic!("no activation {func}"),
        };
        self.add("Activation", &[x], &[("func", func.into())], x.array.map(function))
    }

    /// `tf.nn.leaky_relu`.
    pub fn leaky_relu(&mut self, x: &Value, alpha: f32) -> Value {
        let array = x.array.map(|x| if x > 0.0 { x } else { alpha * x });
        self.add("LeakyRelu", &[x], &[("alpha", Field::Float(alpha.into()))], array)
    }

    /// A `Binary` node.
    pub fn binary(&mut self, func: &str, a: &Value, b: &Value) -> Value {
        let function: fn(f32, f32) -> f32 = match func {
            "add" => |a, b| a + b,
            "sub" => |a, b| a - b,
            "mul" => |a, b| a * b,
            "div" => |a, b| a / b,
            "min" => f32::min,
            "max" => f32::max,
            "pow" => f32::powf,
            _ => panic!("no binary function {func}"),
        };
        let from_end = |x: &Value, back| x.array.shape.iter().rev().nth(back).map_or(1, |&s| s);
        let rank = a.array.shape.len().max(b.array.shape.len());
        let shape: Vec<usize> =
            (0..rank).rev().map(|back| from_end(a, back).max(from_end(b, back))).collect();
        let array = Array::from_fn(&shape, |at| function(a.array.at(at), b.array.at(at)));
        self.add("Binary", &[a, b], &[("func", func.into())], array)
    }

    /// `tf.reshape`, where a 0 copies the input's size as it does in UFF.
    pub fn reshape(&mut self, x: &Value, shape: &Value) -> Value {
        let asked = &shape.array.values;
        let size = |(axis, &size): (usize, &f32)| match size as i64 {
            0 => x.array.shape[axis],
            size => size.unsigned_abs() as usize,
        };
        let mut sizes: Vec<usize> = asked.iter().enumerate().map(size).collect();
        if let Some(free) = asked.iter().position(|&size| size < 0.0) {
            sizes[free] = x.array.values.len() / sizes.iter().product::<usize>();
        }
        self.add("Reshape", &[x, shape], &[], x.array.reshaped(&sizes))
    }

    /// Keras's `Flatten`.
    pub fn flatten(&mut self, x: &Value) -> Value {
        let rows = x.array.shape[0];
        self.add("Flatten", &[x], &[], x.array.reshaped(&[rows, x.array.values.len() / rows]))
    }

    /// `tf.transpose`.
    pub fn transpose(&mut self, x: &Value, permutation: &[usize]) -> Value {
        let fields = [("permutation", Field::sizes(permutation))];
        self.add("Transpose", &[x], &fields, x.array.transposed(permutation))
    }

    /// `tf.squeeze`. With no axes it removes every axis of size 1.
    pub fn squeeze(&mut self, x: &Value, axes: &[i64]) -> Value {
        let goes = |axis: usize| match axes {
            [] => x.array.shape[axis] == 1,
            _ => axes.iter().any(|&named| x.array.axis(named) == axis),
        };
        let kept = (0..x.array.shape.len()).filter(|&axis| !goes(axis));
        let shape: Vec<usize> = kept.map(|axis| x.array.shape[axis]).collect();
        self.add("Squeeze", &[x], &[("axes", Field::Ints(axes.into()))], x.array.reshaped(&shape))
    }

    /// `tf.expand_dims`.
    pub fn expand_dims(&mut self, x: &Value, axis: i64) -> Value {
        let mut shape = x.array.shape.clone();
        shape.insert(axis.rem_euclid(shape.len() as i64 + 1) as usize, 1);
        self.add("ExpandDims", &[x], &[("axis", Field::Int(axis))], x.array.reshaped(&shape))
    }

    /// `tf.shape`.
    pub fn shape(&mut self, x: &Value) -> Value {
        let array = Array::from_fn(&[x.array.shape.len()], |at| x.array.shape[at[0]] as f32);
        self.add("Shape", &[x], &[], array)
    }

    /// `tf.concat`.
    pub fn concat(&mut self, parts: &[&Value], axis: i64) -> Value {
        let along = parts[0].array.axis(axis);
        let mut shape = parts[0].array.shape.clone();
        shape[along] = parts.iter().map(|part| part.array.shape[along]).sum();
        let array = Array::from_fn(&shape, |at| {
            let lane: Vec<f32> = parts.iter().flat_map(|part| part.array.lane(at, along)).collect();
            lane[at[along]]
        });
        self.add("Concat", parts, &[("axis", Field::Int(axis))], array)
    }

    /// `tf.stack`.
    pub fn stack(&mut self, parts: &[&Value], axis: i64) -> Value {
        let mut shape = parts[0].array.shape.clone();
        let along = axis.rem_euclid(shape.len() as i64 + 1) as usize;
        shape.insert(along, parts.len());
        let array = Array::from_fn(&shape, |at| {
            parts[at[along]].array.at(&[&at[..along], &at[along + 1..]].concat())
        });
        self.add("Stack", parts, &[("axis", Field::Int(axis))], array)
    }

    /// `x[text]` in Python's notation, as in `":, 1:-1, ::2, 0"`.
    pub fn slice(&mut self, x: &Value, text: &str) -> Value {
        let mut picks: Vec<Vec<usize>> = x.array.shape.iter().map(|&s| (0..s).collect()).collect();
        let (mut lists, mut masks) = ([vec![], vec![], vec![]], [0; 3]);
        for (axis, item) in text.split(',').enumerate() {
            let parts: Vec<Option<i32>> = item.split(':').map(|n| n.trim().parse().ok()).collect();
            let (begin, shrinks) = (parts[0], parts.len() == 1);
            let end = if shrinks { begin.map(|begin| begin + 1) } else { parts[1] };
            let step = parts.get(2).copied().flatten().unwrap_or(1);
            for (mask, set) in masks.iter_mut().zip([begin.is_none(), end.is_none(), shrinks]) {
                *mask |= i64::from(set) << axis;
            }
            for (list, value) in lists.iter_mut().zip([begin, end, Some(step)]) {
                list.push(value.unwrap_or(0));
            }
            let size = x.array.shape[axis] as i32;
            let wrap = |position: i32| if position < 0 { position + size } else { position };
            let walk = (0..size).map(|i| if step > 0 { i } else { size - 1 - i });
            picks[axis] = walk
                .filter(|i| begin.is_none_or(|begin| (i - wrap(begin)) * step >= 0))
                .filter(|i| end.is_none_or(|end| shrinks || (wrap(end) - i) * step > 0))
                .step_by(step.unsigned_abs() as usize)
                .take(if shrinks { 1 } else { usize::MAX })
                .map(|i| i as usize)
                .collect();
        }
        let sizes: Vec<usize> = picks.iter().map(Vec::len).collect();
        let array = Array::from_fn(&sizes, |at| {
            x.array.at(&picks.iter().zip(at).map(|(pick, &i)| pick[i]).collect::<Vec<_>>())
        });
        let kept = (0..sizes.len()).filter(|axis| masks[2] >> axis & 1 == 0);
        let array = array.reshaped(&kept.map(|axis| sizes[axis]).collect::<Vec<_>>());
        let [begin, end, strides] = lists.map(|list| self.list(&list));
        let keys = ["begin_mask", "end_mask", "shrink_axis_mask"];
        let fields: Vec<_> = keys.into_iter().zip(masks.map(Field::Int)).collect();
        self.add("StridedSlice", &[x, &begin, &end, &strides], &fields, array)
    }

    /// `tf.pad`, with zeros before and after each axis.
    pub fn pad(&mut self, x: &Value, paddings: &[[usize; 2]]) -> Value {
        let flat: Vec<i32> = paddings.as_flattened().iter().map(|&size| size as i32).collect();
        let amounts = self.ints(&[paddings.len(), 2], &flat);
        self.add("Pad", &[x, &amounts], &[], zero_padded(&x.array, paddings))
    }

    /// A `Reduce` node. With `keepdims` of `None` the field is left out, as in older files.
    pub fn reduce(&mut self, func: &str, x: &Value, axes: &[i64], keepdims: Option<bool>) -> Value {
        let mut array = x.array.clone();
        for axis in axes.iter().map(|&axis| x.array.axis(axis)) {
            let mut shape = array.shape.clone();
            shape[axis] = 1;
            array = Array::from_fn(&shape, |at| {
                let lane = array.lane(at, axis).into_iter();
                match func {
                    "sum" => lane.sum(),
                    "mean" => lane.sum::<f32>() / array.shape[axis] as f32,
                    "prod" => lane.product(),
                    "max" => lane.fold(f32::MIN, f32::max),
                    "min" => lane.fold(f32::MAX, f32::min),
                    _ => panic!("no reduction {func}"),
                }
            });
        }
        if keepdims != Some(true) {
            let kept = (0..array.shape.len())
                .filter(|&axis| axes.iter().all(|&named| x.array.axis(named) != axis));
            array = array.reshaped(&kept.map(|axis| array.shape[axis]).collect::<Vec<_>>());
        }
        let mut fields = vec![("func", func.into()), ("axes", Field::Ints(axes.into()))];
        fields.extend(keepdims.map(|keepdims| ("keepdims", Field::Bool(keepdims))));
        self.add("Reduce", &[x], &fields, array)
    }

    /// An `ArgMax` or `ArgMin` node.
    pub fn arg(&mut self, operation: &str, x: &Value, axis: i64) -> Value {
        let (along, sign) = (x.array.axis(axis), if operation == "ArgMax" { 1.0 } else { -1.0 });
        let mut shape = x.array.shape.clone();
        shape.remove(along);
        let array = Array::from_fn(&shape, |at| {
            let lane = x.array.lane(&[&at[..along], &[0], &at[along..]].concat(), along);
            let better = |best: usize, i: usize| sign * lane[i] > sign * lane[best];
            (0..lane.len()).fold(0, |best, i| if better(best, i) { i } else { best }) as f32
        });
        self.add(operation, &[x], &[("axis", Field::Int(axis))], array)
    }

    /// `tf.gather`: a `GatherV2` node with an axis, and a `Gather` node without.
    pub fn gather(&mut self, x: &Value, picks: &Value, axis: Option<i64>) -> Value {
        let (along, rank) = (x.array.axis(axis.unwrap_or(0)), picks.array.shape.len());
        let mut shape = x.array.shape.clone();
        shape.splice(along..=along, picks.array.shape.iter().copied());
        let array = Array::from_fn(&shape, |at| {
            let pick = picks.array.at(&at[along..along + rank]) as usize;
            x.array.at(&[&at[..along], &[pick], &at[along + rank..]].concat())
        });
        let (operation, own) = match axis {
            Some(axis) => ("GatherV2", ("axis", Field::Int(axis))),
            None => ("Gather", ("validate_indices", Field::Bool(true))),
        };
        let indices = ("indices_dtype", Field::DataType(DT_INT32));
        let params = ("params_dtype", Field::DataType(DT_FLOAT32));
        self.add(operation, &[x, picks], &[own, indices, params], array)
    }
}

pub(super) fn zero_padded(x: &Array, paddings: &[[usize; 2]]) -> Array {
    let shape: Vec<usize> = x.shape.iter().zip(paddings).map(|(s, [a, b])| a + s + b).collect();
    let mut padded = Array::from_fn(&shape, |_| 0.0);
    for (at, &value) in indices(&x.shape).zip(&x.values) {
        let axes = 0..at.len();
        let offset = axes.fold(0, |offset, i| offset * shape[i] + at[i] + paddings[i][0]);
        padded.values[offset] = value;
    }
    padded
}
