//! `trt`: builds, runs and inspects TensorRT engines.

fn main() -> std::process::ExitCode {
    nvinfer_cli::trt()
}
