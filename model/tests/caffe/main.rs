//! The Caffe importer, and the opening of files that all formats share.

mod corpus;
mod support;

fn main() {
    nvinfer_testkit::run([corpus::tests()].into_iter().flatten().collect())
}
