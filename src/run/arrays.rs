//! Outputs as ndarray's arrays.

use ndarray::{ArrayView, Dimension, IxDyn};
use nvinfer_model::Element;

use super::Outputs;
use crate::error::{Result, TensorFault};

impl<'a> Outputs<'a> {
    /// The output `name` as an array, with no copy.
    ///
    /// ```no_run
    /// # use nvinfer::ndarray::{Array4, ArrayView2};
    /// # fn run(context: &mut nvinfer::Context) -> nvinfer::Result<()> {
    /// let images = Array4::<f32>::zeros([8, 3, 224, 224]);
    /// let logits: ArrayView2<f32> = context.run([("image", &images)])?.view("logits")?;
    /// # Ok(()) }
    /// ```
    pub fn view<T: Element, D: Dimension>(&self, name: &str) -> Result<ArrayView<'a, T, D>> {
        view(self.get(name)?, self.shape(name)?).map_err(|fault| fault.of(name))
    }
}

fn view<'a, T, D: Dimension>(
    values: &'a [T],
    shape: &[usize],
) -> Result<ArrayView<'a, T, D>, TensorFault> {
    let reason = "its elements are smaller than a byte, so no array holds them";
    let array = ArrayView::from_shape(IxDyn(shape), values);
    let array = array.map_err(|_| TensorFault::Unusable { reason })?;
    let rank = D::NDIM.unwrap_or_default();
    array.into_dimensionality().map_err(|_| TensorFault::Rank { given: rank, shape: shape.into() })
}

#[cfg(test)]
mod tests {
    use ndarray::{Ix1, Ix2, arr2};

    use super::*;

    #[test]
    fn a_view_has_the_rank_that_was_asked_for() {
        let values = [1, 2, 3, 4];
        assert_eq!(view::<_, Ix2>(&values, &[2, 2]).unwrap(), arr2(&[[1, 2], [3, 4]]));
        assert_eq!(view::<_, IxDyn>(&values, &[1, 4, 1]).unwrap().shape(), [1, 4, 1]);
        let fault = view::<_, Ix1>(&values, &[2, 2]).unwrap_err();
        assert_eq!(fault.to_string(), "has the shape [2, 2], which no array of rank 1 has");
        assert!(view::<_, Ix1>(&values, &[8]).is_err());
    }
}
