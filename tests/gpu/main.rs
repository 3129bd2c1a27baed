//! Tests that run engines. Without a GPU, each is reported as skipped.

mod batcher;
mod buffers;
mod check;
#[path = "../common/mod.rs"]
mod common;
mod corpus;
mod dla;
mod fusions;
mod graphs;
mod imports;
mod inflight;
mod int8;
mod nan;
mod network;
mod plans;
mod plugins;
mod profile;
mod refit;
mod runs;
mod serving;
mod shapes;
mod soak;
mod types;
mod vision;

#[global_allocator]
static ALLOCATOR: nvinfer_testkit::allocations::Counting = nvinfer_testkit::allocations::Counting;

fn main() {
    common::logs::install();
    let areas = [
        batcher::trials(),
        buffers::trials(),
        check::trials(),
        corpus::trials(),
        dla::trials(),
        fusions::trials(),
        graphs::trials(),
        imports::trials(),
        inflight::trials(),
        int8::trials(),
        nan::trials(),
        network::trials(),
        plans::trials(),
        plugins::trials(),
        profile::trials(),
        refit::trials(),
        runs::trials(),
        serving::trials(),
        shapes::trials(),
        types::trials(),
        soak::trials(),
        vision::trials(),
    ];
    // A build in one test would put off the graph captures that another expects.
    nvinfer_testkit::run_serially(areas.into_iter().flatten().collect())
}
