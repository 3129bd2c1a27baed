//! Models, their files, the passes and the CPU reference.

mod builder;
mod conformance;
mod files;
mod half;
mod int8;
mod interface;
mod join;
mod lowering;
mod npy;
mod passes;
#[path = "../common/property.rs"]
mod property;
mod random;
mod reference;
mod rewrites;
mod split_products;
mod support;
mod trained;

fn main() {
    let areas = [
        builder::all,
        conformance::all,
        files::all,
        half::all,
        int8::all,
        interface::all,
        join::all,
        lowering::all,
        npy::all,
        passes::all,
        random::all,
        reference::all,
        rewrites::all,
        split_products::all,
        trained::all,
    ];
    nvinfer_testkit::run(areas.into_iter().flat_map(|all| all()).collect())
}
