//! Detection on the CPU: the kernels' twins against trained models and planted outputs.

mod drawing;
mod families;
mod options;
mod scoring;
mod tracking;

pub fn trials() -> Vec<nvinfer_testkit::Trial> {
    let areas = [
        drawing::trials(),
        families::trials(),
        options::trials(),
        scoring::trials(),
        tracking::trials(),
    ];
    areas.into_iter().flatten().collect()
}
