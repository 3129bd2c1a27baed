//! Convolutions, pooling, matrix products and normalisations.

use super::List;
use crate::uff::Padding::{Same, Valid, Zeros};
use crate::uff::{Net, Value, Window};

pub(super) fn add(list: &mut List) {
    convolutions(list);
    deconvolutions(list);
    pools(list);
    products(list);
    normalisations(list);
}

fn convolutions(list: &mut List) {
    let dilated = |padding| Window { dilation: [2, 2], ..Window::new([1, 1], padding) };
    for (name, [h, w], window) in [
        ("valid", [3, 2], Window::new([1, 1], Valid)),
        ("valid_strided", [3, 2], Window::new([2, 3], Valid)),
        ("same", [3, 3], Window::new([1, 1], Same)),
        ("same_even_kernel", [2, 4], Window::new([1, 1], Same)),
        ("same_strided", [3, 3], Window::new([2, 2], Same)),
        ("same_stride_over_kernel", [1, 1], Window::new([2, 3], Same)),
        ("padding", [3, 3], Window::new([2, 1], Zeros([1, 2]))),
        ("dilated_valid", [3, 2], dilated(Valid)),
        ("dilated_same", [3, 3], dilated(Same)),
        ("dilated_padding", [3, 3], dilated(Zeros([2, 2]))),
    ] {
        list.on_image(&format!("conv_{name}"), |net, x| {
            let weights = net.weights(&[h, w, 3, 4]);
            net.conv(x, &weights, window)
        });
    }
    for (name, multiplier, stride) in [("plain", 1, 1), ("strided", 1, 2), ("multiplier", 2, 1)] {
        list.on_image(&format!("conv_depthwise_{name}"), |net, x| {
            let weights = net.weights(&[3, 3, 3, multiplier]);
            net.depthwise(x, &weights, Window::new([stride; 2], Same))
        });
    }
    list.on_image("conv_after_uneven_pad", |net, x| {
        let x = net.pad(x, &[[0, 0], [0, 1], [2, 1], [0, 0]]);
        let weights = net.weights(&[3, 3, 3, 4]);
        net.conv(&x, &weights, Window::new([2, 2], Valid))
    });
    list.on_image("conv_strided_after_softmax", |net, x| {
        let x = net.softmax(x, "N+C");
        let (x, weights) = (net.transpose(&x, &[0, 1, 3, 2]), net.weights(&[1, 1, 7, 4]));
        net.conv(&x, &weights, Window::new([2, 2], Valid))
    });
    list.on_image("conv_bias", |net, x| {
        let (weights, bias) = (net.weights(&[3, 3, 3, 4]), net.weights(&[4]));
        let y = net.conv(x, &weights, Window::new([1, 1], Same));
        net.binary("add", &y, &bias)
    });
    for func in ["sub", "div"] {
        list.case(&format!("conv_then_{func}_constant_first"), |net| {
            let x = net.input_in(&super::IMAGE, 0.5, 2.0);
            let (weights, constant) = (net.weights_in(&[3, 3, 3, 4], 0.1, 0.5), net.weights(&[4]));
            let y = net.conv(&x, &weights, Window::new([1, 1], Same));
            net.binary(func, &constant, &y)
        });
    }
    // The addend has as many elements as there are channels, but runs along the width.
    list.on_image("conv_plus_column", |net, x| {
        let (weights, column) = (net.weights(&[1, 1, 3, 7]), net.weights(&[7, 1]));
        let y = net.conv(x, &weights, Window::new([1, 1], Valid));
        net.binary("add", &y, &column)
    });
    list.on_nchw("conv_nchw_bias", |net, x| {
        let (weights, bias) = (net.weights(&[3, 2, 3, 4]), net.weights(&[4, 1, 1]));
        let y = net.conv(x, &weights, Window::new([2, 1], Same));
        net.binary("add", &y, &bias)
    });
}

/// `[batch of x, rest...]`, computed in the graph as Keras does it.
pub(super) fn batch_and(net: &mut Net, x: &Value, rest: &[i32]) -> Value {
    let shape = net.shape(x);
    let mut sizes = vec![net.slice(&shape, "0")];
    sizes.extend(rest.iter().map(|&size| net.ints(&[], &[size])));
    net.stack(&sizes.iter().collect::<Vec<_>>(), 0)
}

fn deconvolutions(list: &mut List) {
    for (name, kernel, stride, padding, [h, w]) in [
        ("valid", 3, 1, Valid, [8, 9]),
        ("valid_strided", 2, 2, Valid, [12, 14]),
        ("valid_with_remainder", 3, 2, Valid, [14, 15]),
        ("same", 3, 1, Same, [6, 7]),
        ("same_strided", 3, 2, Same, [12, 14]),
        ("same_even_kernel", 4, 2, Same, [12, 14]),
        ("same_odd_output", 3, 2, Same, [11, 13]),
        ("same_stride_over_kernel", 1, 2, Same, [12, 14]),
    ] {
        list.on_image(&format!("conv_transpose_{name}"), |net, x| {
            let weights = net.weights(&[kernel, kernel, 2, 3]);
            let sizes = batch_and(net, x, &[h, w, 2]);
            net.deconv(x, &weights, &sizes, Window::new([stride; 2], padding))
        });
    }
    list.on_nchw("conv_transpose_nchw_bias", |net, x| {
        let (weights, bias) = (net.weights(&[2, 3, 2, 3]), net.weights(&[2, 1, 1]));
        let sizes = batch_and(net, x, &[2, 12, 7]);
        let y = net.deconv(x, &weights, &sizes, Window::new([2, 1], Same));
        net.binary("add", &y, &bias)
    });
}

fn pools(list: &mut List) {
    for func in ["max", "avg"] {
        for (name, kernel, strides, padding) in [
            ("valid", [2, 3], [2, 2], Valid),
            ("same", [3, 3], [1, 1], Same),
            ("same_strided", [3, 3], [2, 2], Same),
            ("same_even_kernel", [2, 2], [2, 2], Same),
            ("padding", [3, 3], [2, 2], Zeros([1, 1])),
            ("padding_over_kernel", [2, 2], [2, 2], Zeros([2, 1])),
            ("global", [6, 7], [1, 1], Valid),
        ] {
            // Mostly negative, so that it shows whether the border counts as zeros.
            list.case(&format!("pool_{func}_{name}"), |net| {
                let x = net.input_in(&super::IMAGE, -3.0, 0.5);
                net.pool(func, &x, kernel, Window::new(strides, padding))
            });
        }
        list.on_nchw(&format!("pool_{func}_nchw"), |net, x| {
            net.pool(func, x, [2, 3], Window::new([2, 1], Valid))
        });
    }
    list.on_image("pool_max_padding_after_relu", |net, x| {
        let x = net.activation("relu", x);
        net.pool("max", &x, [3, 3], Window::new([2, 2], Zeros([1, 1])))
    });
}

fn products(list: &mut List) {
    for (name, orders, shape) in [("plain", "NC_CK", [126, 5]), ("transpose_b", "NC_KC", [5, 126])]
    {
        list.on_image(&format!("fully_connected_{name}"), |net, x| {
            let (x, weights, bias) = (net.flatten(x), net.weights(&shape), net.weights(&[5]));
            let y = net.matmul(&x, &weights, orders);
            net.binary("add", &y, &bias)
        });
    }
    list.on_image("fully_connected_transpose_a", |net, x| {
        let (x, weights) = (net.flatten(x), net.weights(&[126, 5]));
        let x = net.transpose(&x, &[1, 0]);
        net.matmul(&x, &weights, "CN_CK")
    });
    list.on_image("fully_connected_two_tensors", |net, x| {
        let rows = net.list(&[-1, 3]);
        let x = net.reshape(x, &rows);
        net.matmul(&x, &x, "CN_CK")
    });
}

pub(super) fn batch_norm(net: &mut Net, x: &Value, channels: usize) -> Value {
    let [gamma, beta, mean] = [(); 3].map(|()| net.weights(&[channels]));
    let variance = net.weights_in(&[channels], 0.05, 1.0);
    net.batch_norm(x, [&gamma, &beta, &mean, &variance], 0.01)
}

fn normalisations(list: &mut List) {
    list.on_image("softmax_image", |net, x| net.softmax(x, "N+C"));
    list.on_image("softmax_image_marked_nchw", |net, x| net.softmax(x, "NC+"));
    list.on_image("softmax_rows", |net, x| {
        let (x, weights) = (net.flatten(x), net.weights_in(&[126, 5], -0.2, 0.2));
        let y = net.matmul(&x, &weights, "NC_CK");
        net.softmax(&y, "N+C")
    });
    list.on_image("batch_norm", |net, x| batch_norm(net, x, 3));
    list.on_nchw("batch_norm_nchw", |net, x| batch_norm(net, x, 3));
    list.on_image("batch_norm_computed_mean", |net, x| {
        let mean = net.reduce("mean", x, &[0, 1, 2], Some(false));
        let (gamma, beta) = (net.weights(&[3]), net.weights(&[3]));
        let variance = net.weights_in(&[3], 0.05, 1.0);
        net.batch_norm(x, [&gamma, &beta, &mean, &variance], 0.01)
    });
    for radius in [1, 2, 5, 8] {
        list.case(&format!("lrn_radius_{radius}"), |net| {
            let x = net.input(&[4, 5, 20]);
            net.lrn(&x, radius, 2.0, 0.3, 0.75)
        });
    }
}
