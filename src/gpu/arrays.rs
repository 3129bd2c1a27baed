//! ndarray's arrays as inputs and outputs.

use ndarray::{ArrayBase, ArrayRef, Data, DataMut, Dimension};
use nvinfer_model::Element;

use super::{Buffer, Input, Layout, Output};
use crate::shape::Shape;

impl<'a, T: Element, D: Dimension> From<&'a ArrayRef<T, D>> for Input<'a> {
    fn from(array: &'a ArrayRef<T, D>) -> Self {
        let scattered = || Input::new(Buffer::scattered(T::TYPE));
        array.as_slice().map_or_else(scattered, Input::from).with_shape(array.shape())
    }
}

impl<'a, T: Element, D: Dimension> From<&'a mut ArrayRef<T, D>> for Output<'a> {
    fn from(array: &'a mut ArrayRef<T, D>) -> Self {
        let layout = Layout::Exactly(Shape::new(array.shape()));
        Output::new(match array.as_slice_mut() {
            Some(values) => Buffer { layout, ..Output::from(values).buffer },
            None => Buffer::scattered(T::TYPE),
        })
    }
}

impl<'a, S: Data<Elem: Element>, D: Dimension> From<&'a ArrayBase<S, D>> for Input<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        Input::from(&**array)
    }
}

impl<'a, S: DataMut<Elem: Element>, D: Dimension> From<&'a mut ArrayBase<S, D>> for Output<'a> {
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        Output::from(&mut **array)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};

    use super::*;
    use crate::gpu::Place;

    #[test]
    fn only_row_major_arrays_are_taken() {
        let array = Array2::<f32>::zeros([4, 3]);
        let rows = array.slice(s![1..3, ..]);
        let Input { buffer, shape } = Input::from(&rows);
        assert_eq!((buffer.len, buffer.layout, shape), (6, Layout::Flat, Some(&[2, 3][..])));
        assert!(matches!(buffer.place, Place::Host(at) if at.addr() == rows.as_ptr().addr()));
        for other in [array.t(), array.slice(s![.., 1..]), array.slice(s![..;-1, ..])] {
            assert_eq!(Input::from(&other).buffer.layout, Layout::Scattered);
        }
    }

    #[test]
    fn an_output_keeps_its_shape_and_never_writes_to_shared_data() {
        let mut array = Array2::<i32>::zeros([2, 3]).into_shared();
        let other = array.clone();
        let buffer = Output::from(&mut array).buffer;
        assert_eq!(buffer.layout, Layout::Exactly(Shape::new(&[2, 3])));
        assert!(matches!(buffer.place, Place::Host(at) if at.addr() != other.as_ptr().addr()));
        let mut turned = array.view_mut().reversed_axes();
        assert_eq!(Output::from(&mut turned).buffer.layout, Layout::Scattered);
    }
}
