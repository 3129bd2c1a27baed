//! Operations together, in the patterns that TensorFlow and Keras write.

use super::List;
use super::layers::{batch_and, batch_norm};
use crate::uff::Padding::{Same, Valid};
use crate::uff::{Net, Value, Window};

fn conv(net: &mut Net, x: &Value, kernel: usize, filters: usize) -> Value {
    let weights = net.weights_in(&[kernel, kernel, x.array.shape[3], filters], -0.4, 0.4);
    let (y, bias) = (net.conv(x, &weights, Window::new([1, 1], Same)), net.weights(&[filters]));
    net.binary("add", &y, &bias)
}

fn dense(net: &mut Net, x: &Value, units: usize) -> Value {
    let weights = net.weights_in(&[x.array.shape[1], units], -0.3, 0.3);
    let (y, bias) = (net.matmul(x, &weights, "NC_CK"), net.weights(&[units]));
    net.binary("add", &y, &bias)
}

pub(super) fn add(list: &mut List) {
    list.on_image("net_unfused_batch_norm", |net, x| {
        let y = conv(net, x, 3, 4);
        let [gamma, beta, mean] = [(); 3].map(|()| net.weights(&[4]));
        let (variance, epsilon) = (net.weights_in(&[4], 0.1, 1.0), net.weights_in(&[], 0.0, 0.01));
        let sum = net.binary("add", &variance, &epsilon);
        let inverse = net.unary("rsqrt", &sum);
        let scale = net.binary("mul", &inverse, &gamma);
        let (y, mean) = (net.binary("mul", &y, &scale), net.binary("mul", &mean, &scale));
        let shift = net.binary("sub", &beta, &mean);
        net.binary("add", &y, &shift)
    });
    list.on_image("net_classifier", |net, x| {
        let y = conv(net, x, 3, 4);
        let y = batch_norm(net, &y, 4);
        let y = net.activation("relu", &y);
        let branch = conv(net, &y, 3, 4);
        let sum = net.binary("add", &y, &branch);
        let y = net.concat(&[&sum, &y, x], 3);
        let y = net.pad(&y, &[[0, 0], [0, 2], [1, 0], [0, 0]]);
        let y = net.pool("max", &y, [2, 2], Window::new([2, 2], Valid));
        let y = conv(net, &y, 1, 5);
        let y = net.flatten(&y);
        let y = dense(net, &y, 6);
        net.softmax(&y, "N+C")
    });
    list.on_image("net_reshape_classifier", |net, x| {
        let (y, sizes) = (conv(net, x, 3, 2), net.list(&[-1, 84]));
        let y = net.reshape(&y, &sizes);
        dense(net, &y, 6)
    });
    list.on_image("net_squeeze_and_excite", |net, x| {
        let y = conv(net, x, 3, 4);
        let mean = net.reduce("mean", &y, &[1, 2], Some(false));
        let gate = dense(net, &mean, 4);
        let (gate, sizes) = (net.activation("sigmoid", &gate), net.list(&[-1, 1, 1, 4]));
        let gate = net.reshape(&gate, &sizes);
        let y = net.binary("mul", &gate, &y);
        let y = conv(net, &y, 1, 5);
        net.reduce("max", &y, &[1, 2], Some(false))
    });
    list.on_image("net_box_predictors", |net, x| {
        let heads = [4, 8].map(|filters| {
            let y = conv(net, x, 1, filters);
            let sizes = batch_and(net, x, &[-1, 1, 4]);
            net.reshape(&y, &sizes)
        });
        let boxes = net.concat(&[&heads[0], &heads[1]], 1);
        net.squeeze(&boxes, &[2])
    });
    list.on_image("net_segmenter", |net, x| {
        let (y, weights) = (conv(net, x, 3, 4), net.weights(&[2, 2, 5, 4]));
        let shape = net.shape(&y);
        let [n, h, w] = ["0", "1", "2"].map(|axis| net.slice(&shape, axis));
        let (two, classes) = (net.ints(&[], &[2]), net.ints(&[], &[5]));
        let [h, w] = [h, w].map(|size| net.binary("mul", &size, &two));
        let sizes = net.stack(&[&n, &h, &w, &classes], 0);
        let y = net.deconv(&y, &weights, &sizes, Window::new([2, 2], Same));
        let y = net.slice(&y, ":, 1:-1, 1:-1, :");
        let y = net.softmax(&y, "N+C");
        net.arg("ArgMax", &y, 3)
    });
    // `tf.tensordot`, which is what a Keras `Dense` on more than two axes becomes.
    list.on_image("net_tensordot", |net, x| {
        let (shape, free) = (net.shape(x), net.list(&[0, 1, 2]));
        let outer = net.gather(&shape, &free, Some(0));
        let (rows, depth) = (net.reduce("prod", &outer, &[0], Some(false)), net.ints(&[], &[3]));
        let sizes = net.stack(&[&rows, &depth], 0);
        let y = net.reshape(x, &sizes);
        let (y, units) = (dense(net, &y, 5), net.list(&[5]));
        let sizes = net.concat(&[&outer, &units], 0);
        net.reshape(&y, &sizes)
    });
    list.case("net_conv_1d", |net| {
        let mut y = net.input(&[12, 5]);
        for shape in [[3, 5, 4], [2, 4, 3]] {
            let (image, weights) = (net.expand_dims(&y, 1), net.weights(&shape));
            let weights = net.expand_dims(&weights, 0);
            let image = net.conv(&image, &weights, Window::new([1, 1], Same));
            let (rows, bias) = (net.squeeze(&image, &[1]), net.weights(&shape[2..]));
            y = net.binary("add", &rows, &bias);
        }
        let y = net.flatten(&y);
        dense(net, &y, 3)
    });
}
