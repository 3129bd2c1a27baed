//! The `trt` program, run as a user runs it.

mod check;
mod corpus;
mod demo;
mod deploy;
mod detect;
mod doctor;
mod engines;
mod gpu;
mod int8;
mod interruptions;
mod jetson;
mod models;
mod plugins;
mod profiles;
mod refusals;
mod setup;
mod shapes;
mod support;

fn main() {
    nvinfer_testkit::rtsp::serve_if_asked();
    let areas = [
        check::tests(),
        corpus::tests(),
        demo::tests(),
        deploy::tests(),
        detect::tests(),
        doctor::tests(),
        engines::tests(),
        gpu::tests(),
        int8::tests(),
        interruptions::tests(),
        jetson::tests(),
        models::tests(),
        plugins::tests(),
        profiles::tests(),
        refusals::tests(),
        setup::tests(),
        shapes::tests(),
    ];
    nvinfer_testkit::run(areas.into_iter().flatten().collect())
}
