//! Layers that slide a window: convolution, deconvolution, pooling and LRN.

use super::biases::Part;
use super::call::{Enumerator, call, choices, dims};
use super::{Network, Value, Weights};
use crate::error::{Result, invalid};

choices! {
    /// How a window meets the end of its input.
    PaddingMode = "PaddingMode" {
        /// The given padding; a last window that does not fit is left out.
        RoundDown = "kEXPLICIT_ROUND_DOWN",
        /// The given padding; a last window that does not fit is kept.
        RoundUp = "kEXPLICIT_ROUND_UP",
        /// As much as makes the output the input over the stride, with an odd element at the end.
        SameUpper = "kSAME_UPPER",
        /// The same, with an odd element at the start.
        SameLower = "kSAME_LOWER",
    }
}

/// What pooling makes of a window.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pooling {
    /// The greatest element.
    Max,
    /// The mean of the elements that are not padding.
    Average,
    /// The mean, with padding counted as zeros.
    AverageWithPadding,
    /// This much of `Average`, from 0 to 1, and the rest of `Max`.
    Blend(f32),
}

/// How a window moves. Each list has one number for each spatial axis.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Window {
    stride: Option<Vec<usize>>,
    padding: Option<[Vec<usize>; 2]>,
    mode: Option<PaddingMode>,
    dilation: Option<Vec<usize>>,
    groups: Option<usize>,
}

impl Window {
    /// A stride of 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Window::default()
    }

    /// The step from one window to the next.
    pub fn stride(self, stride: impl Into<Vec<usize>>) -> Self {
        Window { stride: Some(stride.into()), ..self }
    }

    /// The padding at both ends.
    pub fn padding(self, padding: impl Into<Vec<usize>>) -> Self {
        let padding = padding.into();
        self.uneven_padding(padding.clone(), padding)
    }

    /// The padding at each end.
    pub fn uneven_padding(
        self,
        before: impl Into<Vec<usize>>,
        after: impl Into<Vec<usize>>,
    ) -> Self {
        Window { padding: Some([before.into(), after.into()]), ..self }
    }

    /// The default is [`PaddingMode::RoundDown`].
    pub fn padding_mode(self, mode: PaddingMode) -> Self {
        Window { mode: Some(mode), ..self }
    }

    /// The step between a kernel's elements. Pooling has none.
    pub fn dilation(self, dilation: impl Into<Vec<usize>>) -> Self {
        Window { dilation: Some(dilation.into()), ..self }
    }

    /// Splits the channels into groups that are convolved apart. Pooling has none.
    pub fn groups(self, groups: usize) -> Self {
        Window { groups: Some(groups), ..self }
    }

    fn check(&self, method: &'static str, size: &[usize]) -> Result<()> {
        let mut lists =
            self.stride.iter().chain(&self.dilation).chain(self.padding.iter().flatten());
        if let Some(list) = lists.find(|list| list.len() != size.len()) {
            return invalid(method, format!("{list:?} does not suit a window of {size:?}"));
        }
        if self.padding.is_some()
            && matches!(self.mode, Some(PaddingMode::SameUpper | PaddingMode::SameLower))
        {
            return invalid(method, "that padding mode works out the padding itself");
        }
        Ok(())
    }
}

/// The three layers have the same setters, in classes that are unrelated.
macro_rules! slide {
    ($net:ident, $layer:ident, $window:ident: $stride:ident, $before:ident, $after:ident, $mode:ident
        $(, $dilation:ident, $groups:ident)?) => {
        if let Some(stride) = &$window.stride {
            call!($net, $stride($layer, &dims(stride)?))?;
        }
        if let Some([before, after]) = &$window.padding {
            call!($net, $before($layer, &dims(before)?))?;
            call!($net, $after($layer, &dims(after)?))?;
        }
        if let Some(mode) = $window.mode {
            call!($net, $mode($layer, mode))?;
        }
        $(
            if let Some(dilation) = &$window.dilation {
                call!($net, $dilation($layer, &dims(dilation)?))?;
            }
            if let Some(groups) = $window.groups {
                call!($net, $groups($layer, groups))?;
            }
        )?
    };
}

/// A kernel's first two extents, and the rest.
fn split(
    method: &'static str,
    kernel: &Weights,
    window: &Window,
) -> Result<([usize; 2], Vec<usize>)> {
    match kernel.shape() {
        [first, second, size @ ..] if matches!(size.len(), 2 | 3) => {
            window.check(method, size).map(|()| ([*first, *second], size.to_vec()))
        }
        shape => invalid(method, format!("a kernel has 4 or 5 axes, not {shape:?}")),
    }
}

/// A kernel of one pixel is compiled as a matrix product.
fn part(size: &[usize]) -> Part {
    if size.iter().all(|&length| length == 1) { Part::Product } else { Part::None }
}

impl<'n, 'w> Network<'n, 'w> {
    /// Convolves in 2 or 3 dimensions. `kernel` is `[outputs, inputs / groups, size…]`.
    pub fn convolution(
        &self,
        x: Value<'n>,
        kernel: impl Into<Weights<'w>>,
        bias: Option<Weights<'w>>,
        window: &Window,
    ) -> Result<Value<'n>> {
        let kernel = kernel.into();
        let ([outputs, _], size) = split("convolution", &kernel, window)?;
        let bias = bias.unwrap_or_else(|| kernel.none_like());
        let layer = call!(
            self,
            INetworkDefinition_addConvolutionNd(
                self.handle,
                x,
                outputs,
                &dims(&size)?,
                kernel,
                bias
            )
        )?;
        slide!(self, layer, window: IConvolutionLayer_setStrideNd, IConvolutionLayer_setPrePadding,
            IConvolutionLayer_setPostPadding, IConvolutionLayer_setPaddingMode,
            IConvolutionLayer_setDilationNd, IConvolutionLayer_setNbGroups);
        Ok(self.playing(part(&size), self.result(layer)?))
    }

    /// The transpose of a convolution. `kernel` is `[inputs, outputs / groups, size…]`.
    pub fn deconvolution(
        &self,
        x: Value<'n>,
        kernel: impl Into<Weights<'w>>,
        bias: Option<Weights<'w>>,
        window: &Window,
    ) -> Result<Value<'n>> {
        let kernel = kernel.into();
        let ([_, each], size) = split("deconvolution", &kernel, window)?;
        let outputs = each.saturating_mul(window.groups.unwrap_or(1));
        let bias = bias.unwrap_or_else(|| kernel.none_like());
        let layer = call!(
            self,
            INetworkDefinition_addDeconvolutionNd(
                self.handle,
                x,
                outputs,
                &dims(&size)?,
                kernel,
                bias
            )
        )?;
        slide!(self, layer, window: IDeconvolutionLayer_setStrideNd,
            IDeconvolutionLayer_setPrePadding, IDeconvolutionLayer_setPostPadding,
            IDeconvolutionLayer_setPaddingMode, IDeconvolutionLayer_setDilationNd,
            IDeconvolutionLayer_setNbGroups);
        Ok(self.playing(part(&size), self.result(layer)?))
    }

    /// Pools windows of `size` over the last 2 or 3 axes.
    pub fn pooling(
        &self,
        x: Value<'n>,
        pooling: Pooling,
        size: &[usize],
        window: &Window,
    ) -> Result<Value<'n>> {
        window.check("pooling", size)?;
        if window.dilation.is_some() || window.groups.is_some() {
            return invalid("pooling", "it has neither dilation nor groups");
        }
        let kind = Enumerator(match pooling {
            Pooling::Max => "PoolingType::kMAX",
            Pooling::Average | Pooling::AverageWithPadding => "PoolingType::kAVERAGE",
            Pooling::Blend(_) => "PoolingType::kMAX_AVERAGE_BLEND",
        });
        let layer =
            call!(self, INetworkDefinition_addPoolingNd(self.handle, x, kind, &dims(size)?))?;
        slide!(self, layer, window: IPoolingLayer_setStrideNd, IPoolingLayer_setPrePadding,
            IPoolingLayer_setPostPadding, IPoolingLayer_setPaddingMode);
        match pooling {
            Pooling::AverageWithPadding => {
                call!(self, IPoolingLayer_setAverageCountExcludesPadding(layer, false))?
            }
            Pooling::Blend(factor) => call!(self, IPoolingLayer_setBlendFactor(layer, factor))?,
            Pooling::Max | Pooling::Average => {}
        }
        self.result(layer)
    }

    /// Local response normalisation: `x / (k + alpha · mean(x²))^beta`, over `size` channels.
    pub fn lrn(
        &self,
        x: Value<'n>,
        size: usize,
        alpha: f32,
        beta: f32,
        k: f32,
    ) -> Result<Value<'n>> {
        self.result(call!(self, INetworkDefinition_addLRN(self.handle, x, size, alpha, beta, k))?)
    }
}
