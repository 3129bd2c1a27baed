//! Arithmetic: on elements, along axes, and of matrices.

use nvinfer_model::Tensor;
use nvinfer_sys::Method;

use super::biases::Part;
use super::call::{Enumerator, Tensors, c_string, call, choices};
use super::{Direction, Network, Value, Weights};
use crate::error::{Result, invalid};

choices! {
    /// A function of one element.
    Unary = "UnaryOperation" {
        /// The absolute value.
        Abs = "kABS",
        /// The inverse cosine.
        Acos = "kACOS",
        /// The inverse hyperbolic cosine.
        Acosh = "kACOSH",
        /// The inverse sine.
        Asin = "kASIN",
        /// The inverse hyperbolic sine.
        Asinh = "kASINH",
        /// The inverse tangent.
        Atan = "kATAN",
        /// The inverse hyperbolic tangent.
        Atanh = "kATANH",
        /// Rounds up.
        Ceil = "kCEIL",
        /// The cosine.
        Cos = "kCOS",
        /// The hyperbolic cosine.
        Cosh = "kCOSH",
        /// The error function.
        Erf = "kERF",
        /// `e^x`.
        Exp = "kEXP",
        /// Rounds down.
        Floor = "kFLOOR",
        /// Whether it is infinite.
        IsInf = "kISINF",
        /// Whether it is NaN.
        IsNan = "kISNAN",
        /// The natural logarithm.
        Log = "kLOG",
        /// `-x`.
        Neg = "kNEG",
        /// The opposite of a `bool`.
        Not = "kNOT",
        /// `1 / x`.
        Recip = "kRECIP",
        /// Rounds to the nearest, and a half to even.
        Round = "kROUND",
        /// -1, 0 or 1.
        Sign = "kSIGN",
        /// The sine.
        Sin = "kSIN",
        /// The hyperbolic sine.
        Sinh = "kSINH",
        /// The square root.
        Sqrt = "kSQRT",
        /// The tangent.
        Tan = "kTAN",
    }
}

choices! {
    /// A function of two elements.
    Binary = "ElementWiseOperation" {
        /// `a + b`.
        Add = "kSUM",
        /// `a - b`.
        Sub = "kSUB",
        /// `a · b`.
        Mul = "kPROD",
        /// `a / b`.
        Div = "kDIV",
        /// `a / b`, rounded down.
        FloorDiv = "kFLOOR_DIV",
        /// `a^b`.
        Pow = "kPOW",
        /// The greater.
        Max = "kMAX",
        /// The lesser.
        Min = "kMIN",
        /// Whether both are true.
        And = "kAND",
        /// Whether either is true.
        Or = "kOR",
        /// Whether just one is true.
        Xor = "kXOR",
        /// `a == b`.
        Equal = "kEQUAL",
        /// `a > b`.
        Greater = "kGREATER",
        /// `a < b`.
        Less = "kLESS",
    }
}

choices! {
    /// What makes one element of many.
    Reduction = "ReduceOperation" {
        /// The sum.
        Sum = "kSUM",
        /// The product.
        Product = "kPROD",
        /// The greatest.
        Max = "kMAX",
        /// The least.
        Min = "kMIN",
        /// The mean.
        Mean = "kAVG",
    }
}

choices! {
    /// How a matrix product reads an operand.
    Operand = "MatrixOperation" {
        /// Its last two axes are a matrix.
        Matrix = "kNONE",
        /// The same, transposed.
        Transposed = "kTRANSPOSE",
        /// Its last axis is a vector.
        Vector = "kVECTOR",
    }
}

/// An activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, and below 0 `alpha · x`.
    LeakyRelu {
        /// The slope below 0.
        alpha: f32,
    },
    /// `x`, and below 0 `alpha · (e^x - 1)`.
    Elu {
        /// How far below 0 it levels off.
        alpha: f32,
    },
    /// `beta` times `Elu`.
    Selu {
        /// As in `Elu`.
        alpha: f32,
        /// The scale of the result.
        beta: f32,
    },
    /// `x / (1 + |x|)`.
    Softsign,
    /// `alpha · ln(e^(beta · x) + 1)`.
    Softplus {
        /// The scale of the result.
        alpha: f32,
        /// The scale of `x`.
        beta: f32,
    },
    /// `x`, kept between `min` and `max`.
    Clip {
        /// The lower bound.
        min: f32,
        /// The upper bound.
        max: f32,
    },
    /// `alpha · x + beta`, kept between 0 and 1.
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at 0.
        beta: f32,
    },
    /// `alpha · tanh(beta · x)`.
    ScaledTanh {
        /// The scale of the result.
        alpha: f32,
        /// The scale of `x`.
        beta: f32,
    },
    /// `x` above `alpha`, and else 0.
    ThresholdedRelu {
        /// The threshold.
        alpha: f32,
    },
    /// GELU, by the error function.
    Gelu,
    /// GELU, approximated by `tanh`.
    GeluTanh,
}

/// Which elements share a coefficient of [`Network::scale`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaling {
    /// All of them.
    Uniform,
    /// Those with the same index on this axis.
    Channel(usize),
    /// Those with the same indices from this axis on.
    Element(usize),
}

impl<'n, 'w> Network<'n, 'w> {
    /// Applies an activation function.
    pub fn activation(&self, x: Value<'n>, activation: Activation) -> Result<Value<'n>> {
        let (name, alpha, beta) = match activation {
            Activation::Relu => ("kRELU", None, None),
            Activation::Sigmoid => ("kSIGMOID", None, None),
            Activation::Tanh => ("kTANH", None, None),
            Activation::LeakyRelu { alpha } => ("kLEAKY_RELU", Some(alpha), None),
            Activation::Elu { alpha } => ("kELU", Some(alpha), None),
            Activation::Selu { alpha, beta } => ("kSELU", Some(alpha), Some(beta)),
            Activation::Softsign => ("kSOFTSIGN", None, None),
            Activation::Softplus { alpha, beta } => ("kSOFTPLUS", Some(alpha), Some(beta)),
            Activation::Clip { min, max } => ("kCLIP", Some(min), Some(max)),
            Activation::HardSigmoid { alpha, beta } => ("kHARD_SIGMOID", Some(alpha), Some(beta)),
            Activation::ScaledTanh { alpha, beta } => ("kSCALED_TANH", Some(alpha), Some(beta)),
            Activation::ThresholdedRelu { alpha } => ("kTHRESHOLDED_RELU", Some(alpha), None),
            Activation::Gelu => ("kGELU_ERF", None, None),
            Activation::GeluTanh => ("kGELU_TANH", None, None),
        };
        let name = format!("ActivationType::{name}");
        let layer =
            call!(self, INetworkDefinition_addActivation(self.handle, x, Enumerator(&name)))?;
        alpha.map_or(Ok(()), |alpha| call!(self, IActivationLayer_setAlpha(layer, alpha)))?;
        beta.map_or(Ok(()), |beta| call!(self, IActivationLayer_setBeta(layer, beta)))?;
        let part = match activation {
            Activation::Relu => Part::Relu,
            Activation::Gelu | Activation::GeluTanh => Part::Gelu,
            Activation::Tanh => Part::Curve,
            Activation::LeakyRelu { .. } => Part::Multiplication,
            _ => Part::None,
        };
        Ok(self.playing(part, self.result(layer)?))
    }

    /// `x`, and below 0 `slope · x`.
    pub fn prelu(&self, x: Value<'n>, slope: Value<'n>) -> Result<Value<'n>> {
        let layer = call!(self, INetworkDefinition_addParametricReLU(self.handle, x, slope))?;
        Ok(self.playing(Part::Multiplication, self.result(layer)?))
    }

    /// Applies a function to each element.
    pub fn unary(&self, x: Value<'n>, function: Unary) -> Result<Value<'n>> {
        let layer = call!(self, INetworkDefinition_addUnary(self.handle, x, function))?;
        let part = if function == Unary::Erf { Part::Curve } else { Part::None };
        Ok(self.playing(part, self.result(layer)?))
    }

    /// Applies a function to each pair of elements.
    pub fn binary(&self, a: Value<'n>, function: Binary, b: Value<'n>) -> Result<Value<'n>> {
        let layer = call!(self, INetworkDefinition_addElementWise(self.handle, a, b, function))?;
        let part = match function {
            Binary::Add | Binary::Sub => Part::Addition,
            Binary::Mul | Binary::Div | Binary::Pow => Part::Multiplication,
            _ => Part::None,
        };
        Ok(self.playing(part, self.result(layer)?))
    }

    /// Each element of `then` where `condition` holds, and of `otherwise` where not.
    pub fn select(
        &self,
        condition: Value<'n>,
        then: Value<'n>,
        otherwise: Value<'n>,
    ) -> Result<Value<'n>> {
        self.result(call!(
            self,
            INetworkDefinition_addSelect(self.handle, condition, then, otherwise)
        )?)
    }

    /// `(x · scale + shift)^power`.
    pub fn scale(
        &self,
        x: Value<'n>,
        scaling: Scaling,
        scale: impl Into<Weights<'w>>,
        shift: Option<Weights<'w>>,
        power: Option<Weights<'w>>,
    ) -> Result<Value<'n>> {
        let (mode, axis) = match scaling {
            Scaling::Uniform => ("ScaleMode::kUNIFORM", 0),
            Scaling::Channel(axis) => ("ScaleMode::kCHANNEL", axis),
            Scaling::Element(axis) => ("ScaleMode::kELEMENTWISE", axis),
        };
        let (mode, axis, scale) = (Enumerator(mode), x.axis("scale", axis)?, scale.into());
        let [shift, power] = [shift, power].map(|given| given.unwrap_or_else(|| scale.none_like()));
        let layer = call!(
            self,
            INetworkDefinition_addScaleNd(self.handle, x, mode, shift, scale, power, axis)
        )?;
        Ok(self.playing(Part::Arithmetic, self.result(layer)?))
    }

    /// Softmax along `axis`.
    pub fn softmax(&self, x: Value<'n>, axis: usize) -> Result<Value<'n>> {
        let axes = x.mask("softmax", &[axis])?;
        let layer = call!(self, INetworkDefinition_addSoftMax(self.handle, x))?;
        call!(self, ISoftMaxLayer_setAxes(layer, axes))?;
        self.result(layer)
    }

    /// Softmax of the first `lengths` elements of each row. `x` is `[batch, rows, columns]`, and
    /// `lengths` is `[batch, rows, 1]`.
    pub fn ragged_softmax(&self, x: Value<'n>, lengths: Value<'n>) -> Result<Value<'n>> {
        self.result(call!(self, INetworkDefinition_addRaggedSoftMax(self.handle, x, lengths))?)
    }

    /// Reduces along `axes`, which stay with an extent of 1 if `keep_axes`.
    pub fn reduce(
        &self,
        x: Value<'n>,
        reduction: Reduction,
        axes: &[usize],
        keep_axes: bool,
    ) -> Result<Value<'n>> {
        let axes = x.mask("reduce", axes)?;
        self.result(call!(
            self,
            INetworkDefinition_addReduce(self.handle, x, reduction, axes, keep_axes)
        )?)
    }

    /// The running sum along `axis`. If `exclusive`, an element is left out of its own sum.
    pub fn cumulative_sum(
        &self,
        x: Value<'n>,
        axis: usize,
        direction: Direction,
        exclusive: bool,
    ) -> Result<Value<'n>> {
        let axis = self.constant(Tensor::scalar(x.axis("cumulative_sum", axis)? as i32))?;
        let (sum, reverse) =
            (Enumerator("CumulativeOperation::kSUM"), direction == Direction::Reverse);
        self.result(call!(
            self,
            INetworkDefinition_addCumulative(self.handle, x, axis, sum, exclusive, reverse)
        )?)
    }

    /// `(x - mean) / √(variance + epsilon) · scale + bias`, with the statistics over `axes`.
    ///
    /// With several `groups` they are also over each group of the channels on axis 1; `scale` and
    /// `bias` still have an element for each channel.
    pub fn normalization(
        &self,
        x: Value<'n>,
        scale: Value<'n>,
        bias: Value<'n>,
        axes: &[usize],
        groups: usize,
        epsilon: f32,
    ) -> Result<Value<'n>> {
        let axes = x.mask("normalization", axes)?;
        // The older method differs only with groups, where it scales by group.
        let layer = if groups != 1 || self.has(Method::INetworkDefinition_addNormalizationV2) {
            call!(self, INetworkDefinition_addNormalizationV2(self.handle, x, scale, bias, axes))?
        } else {
            call!(self, INetworkDefinition_addNormalization(self.handle, x, scale, bias, axes))?
        };
        call!(self, INormalizationLayer_setNbGroups(layer, groups))?;
        call!(self, INormalizationLayer_setEpsilon(layer, epsilon))?;
        self.result(layer)
    }

    /// The matrix product.
    pub fn matmul(
        &self,
        a: Value<'n>,
        a_as: Operand,
        b: Value<'n>,
        b_as: Operand,
    ) -> Result<Value<'n>> {
        let layer =
            call!(self, INetworkDefinition_addMatrixMultiply(self.handle, a, a_as, b, b_as))?;
        Ok(self.playing(Part::Product, self.result(layer)?))
    }

    /// A sum of products in Einstein's notation, such as `ij,jk->ik`.
    pub fn einsum(&self, equation: &str, operands: &[Value<'n>]) -> Result<Value<'n>> {
        let (equation, all) = (c_string(equation)?, Tensors::new(operands));
        let layer = call!(
            self,
            INetworkDefinition_addEinsum(self.handle, &all, operands.len(), &equation)
        )?;
        Ok(self.playing(Part::Product, self.result(layer)?))
    }

    /// Multiplies the last three axes, flattened, by a `kernel` of `[outputs, inputs]`. Only
    /// TensorRT 8 and 9 have this layer; [`matmul`](Self::matmul) works on all.
    pub fn fully_connected(
        &self,
        x: Value<'n>,
        kernel: impl Into<Weights<'w>>,
        bias: Option<Weights<'w>>,
    ) -> Result<Value<'n>> {
        let kernel = kernel.into();
        let &[outputs, _] = kernel.shape() else {
            return invalid(
                "fully_connected",
                format!("a kernel has 2 axes, not {:?}", kernel.shape()),
            );
        };
        let bias = bias.unwrap_or_else(|| kernel.none_like());
        self.result(call!(
            self,
            INetworkDefinition_addFullyConnected(self.handle, x, outputs, kernel, bias)
        )?)
    }
}
