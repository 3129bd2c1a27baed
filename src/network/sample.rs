//! Layers that read between their input's elements.

use super::call::{Enumerator, call, choices, dims};
use super::{Extents, Network, OutOfBounds, Value};
use crate::error::{Result, invalid};

choices! {
    /// Where in the input an element of a resized tensor lies.
    Coordinates = "ResizeCoordinateTransformation" {
        /// The first elements coincide.
        Asymmetric = "kASYMMETRIC",
        /// The first elements coincide, and so do the last.
        AlignCorners = "kALIGN_CORNERS",
        /// The outer edges coincide.
        HalfPixel = "kHALF_PIXEL",
    }
}

choices! {
    /// Which element is the nearest.
    Rounding = "ResizeRoundMode" {
        /// The one before.
        Floor = "kFLOOR",
        /// The one after.
        Ceil = "kCEIL",
        /// The closer, and of two the one before.
        HalfDown = "kHALF_DOWN",
        /// The closer, and of two the one after.
        HalfUp = "kHALF_UP",
    }
}

choices! {
    /// How a value between elements is found.
    Interpolation = "InterpolationMode" {
        /// It is the nearest element.
        Nearest = "kNEAREST",
        /// From two elements on each axis.
        Linear = "kLINEAR",
        /// From four elements on each axis.
        Cubic = "kCUBIC",
    }
}

/// What [`Network::resize`] does.
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize<'n> {
    target: Target<'n>,
    interpolation: Interpolation,
    coordinates: Coordinates,
    rounding: Rounding,
    cubic: Option<(f32, bool)>,
}

#[derive(Clone, Debug)]
enum Target<'n> {
    Shape(Extents<'n>),
    Factors(Vec<f32>),
}

impl<'n> Resize<'n> {
    /// To this shape, which has all the axes.
    pub fn to(shape: impl Into<Extents<'n>>, interpolation: Interpolation) -> Self {
        Resize::new(Target::Shape(shape.into()), interpolation)
    }

    /// By a factor for each axis.
    pub fn by(factors: impl Into<Vec<f32>>, interpolation: Interpolation) -> Self {
        Resize::new(Target::Factors(factors.into()), interpolation)
    }

    fn new(target: Target<'n>, interpolation: Interpolation) -> Self {
        let (coordinates, rounding) = (Coordinates::Asymmetric, Rounding::Floor);
        Resize { target, interpolation, coordinates, rounding, cubic: None }
    }

    /// The default is [`Coordinates::Asymmetric`].
    pub fn coordinates(self, coordinates: Coordinates) -> Self {
        Resize { coordinates, ..self }
    }

    /// For [`Interpolation::Nearest`]. The default is [`Rounding::Floor`].
    pub fn rounding(self, rounding: Rounding) -> Self {
        Resize { rounding, ..self }
    }

    /// For [`Interpolation::Cubic`]: its coefficient, and whether what lies outside the input has no
    /// weight. The defaults are -0.75 and `false`.
    pub fn cubic(self, coefficient: f32, exclude_outside: bool) -> Self {
        Resize { cubic: Some((coefficient, exclude_outside)), ..self }
    }
}

impl<'n> Network<'n, '_> {
    /// Resamples `x` to another shape.
    pub fn resize(&self, x: Value<'n>, resize: &Resize<'n>) -> Result<Value<'n>> {
        if let Target::Factors(factors) = &resize.target
            && factors.len() != x.shape()?.len()
        {
            return invalid(
                "resize",
                format!("{factors:?} does not suit the shape {:?}", x.shape()?),
            );
        }
        let layer = call!(self, INetworkDefinition_addResize(self.handle, x))?;
        match &resize.target {
            Target::Shape(Extents::Fixed(shape)) => {
                call!(self, IResizeLayer_setOutputDimensions(layer, &dims(shape)?))?
            }
            Target::Shape(Extents::Computed(shape)) => self.attach(layer, 1, *shape)?,
            Target::Factors(all) => {
                call!(self, IResizeLayer_setScales(layer, all.as_slice(), all.len()))?
            }
        }
        // Before 8.5 the enum has another name.
        let renamed = self.raw.trt.sys().value("InterpolationMode::kLINEAR").is_ok();
        match resize.interpolation {
            Interpolation::Nearest if !renamed => {}
            Interpolation::Linear if !renamed => {
                call!(self, IResizeLayer_setResizeMode(layer, Enumerator("ResizeMode::kLINEAR")))?
            }
            mode => call!(self, IResizeLayer_setResizeMode(layer, mode))?,
        }
        call!(self, IResizeLayer_setCoordinateTransformation(layer, resize.coordinates))?;
        call!(self, IResizeLayer_setNearestRounding(layer, resize.rounding))?;
        if let Some((coefficient, exclude_outside)) = resize.cubic {
            call!(self, IResizeLayer_setCubicCoeff(layer, coefficient))?;
            call!(self, IResizeLayer_setExcludeOutside(layer, exclude_outside))?;
        }
        self.result(layer)
    }

    /// Reads `x`, which is `[batch, channels, height, width]`, at each `(x, y)` of `grid`, which is
    /// `[batch, rows, columns, 2]`. -1 and 1 are the corner elements' centres if `align_corners`, and
    /// else their outer edges.
    pub fn grid_sample(
        &self,
        x: Value<'n>,
        grid: Value<'n>,
        interpolation: Interpolation,
        outside: OutOfBounds,
        align_corners: bool,
    ) -> Result<Value<'n>> {
        let layer = call!(self, INetworkDefinition_addGridSample(self.handle, x, grid))?;
        call!(self, IGridSampleLayer_setInterpolationMode(layer, interpolation))?;
        call!(self, IGridSampleLayer_setSampleMode(layer, outside))?;
        call!(self, IGridSampleLayer_setAlignCorners(layer, align_corners))?;
        self.result(layer)
    }
}
