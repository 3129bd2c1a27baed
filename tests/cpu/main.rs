//! Tests that need no GPU. With TensorRT-RTX they build real engines.

mod builds;
mod cache;
mod check;
#[path = "../common/mod.rs"]
mod common;
mod deploy;
mod detection;
mod dla;
mod doctor;
mod exports;
mod fp32;
mod fusions;
mod imports;
mod int8;
mod layers;
mod network;
mod plans;
mod plugin_libraries;
mod plugins;
mod profile;
mod refit;
mod safety;
mod shapes;
mod vision;

fn main() {
    common::logs::install();
    let areas = [
        builds::trials(),
        cache::trials(),
        check::trials(),
        deploy::trials(),
        detection::trials(),
        dla::trials(),
        doctor::trials(),
        exports::trials(),
        fp32::trials(),
        fusions::trials(),
        imports::trials(),
        int8::trials(),
        layers::trials(),
        network::trials(),
        plans::trials(),
        plugin_libraries::trials(),
        plugins::trials(),
        profile::trials(),
        refit::trials(),
        shapes::trials(),
        safety::trials(),
        vision::trials(),
    ];
    nvinfer_testkit::run(areas.into_iter().flatten().collect())
}
