//! `nvinfer::vision` on a GPU, against the kernels' twins and the CPU reference.

mod detection;
mod kernels;
mod streams;
mod trained;

pub fn trials() -> Vec<nvinfer_testkit::Trial> {
    [detection::trials(), kernels::trials(), streams::trials(), trained::trials()]
        .into_iter()
        .flatten()
        .collect()
}
