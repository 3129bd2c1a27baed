//! Operations on each element, and their folding.

use super::{IMAGE, List};

const BINARY: [&str; 7] = ["add", "sub", "mul", "div", "min", "max", "pow"];
const ACTIVATIONS: [&str; 8] =
    ["relu", "relu6", "tanh", "sigmoid", "elu", "selu", "softsign", "softplus"];

/// The unary functions, by a range in which they are defined and tame.
const UNARY: [(&[&str], f32, f32); 3] = [
    (&["neg", "exp", "abs", "square", "sin", "cos", "sinh", "cosh"], -3.0, 3.0),
    (&["tan", "asin", "acos", "atan", "asinh", "atanh"], -0.9, 0.9),
    (&["log", "sqrt", "rsqrt", "acosh"], 1.1, 4.0),
];

pub(super) fn add(list: &mut List) {
    list.on_image("identity", |net, x| {
        let x = net.activation("tanh", x);
        net.identity(&x)
    });
    list.on_image("leaky_relu", |net, x| net.leaky_relu(x, 0.3));
    list.on_image("leaky_relu_folded", |net, x| {
        let constant = net.weights(&IMAGE);
        let constant = net.leaky_relu(&constant, 0.3);
        net.binary("add", x, &constant)
    });
    for (funcs, low, high) in UNARY.into_iter().chain([(&["ceil", "floor"][..], -3.0, 3.0)]) {
        for func in funcs {
            list.case(&format!("unary_{func}"), |net| {
                let x = net.input_in(&IMAGE, low, high);
                net.unary(func, &x)
            });
            list.on_image(&format!("unary_{func}_folded"), |net, x| {
                let constant = net.weights_in(&[3], low, high);
                let constant = net.unary(func, &constant);
                net.binary("add", x, &constant)
            });
        }
    }
    for func in ACTIVATIONS {
        list.case(&format!("activation_{func}"), |net| {
            let x = net.input_in(&IMAGE, -8.0, 8.0);
            net.activation(func, &x)
        });
        list.on_image(&format!("activation_{func}_folded"), |net, x| {
            let constant = net.weights_in(&IMAGE, -8.0, 8.0);
            let constant = net.activation(func, &constant);
            net.binary("add", x, &constant)
        });
    }
    for func in BINARY {
        binary(list, func);
    }
    for (name, shape) in [("width", &[7, 1][..]), ("image", &IMAGE), ("rank_4", &[1, 6, 1, 3])] {
        list.on_image(&format!("binary_broadcast_{name}"), |net, x| {
            let constant = net.weights(shape);
            net.binary("mul", x, &constant)
        });
    }
    list.on_image("binary_broadcast_tensor", |net, x| {
        let mean = net.reduce("mean", x, &[1, 2], Some(true));
        net.binary("sub", x, &mean)
    });
    list.on_image("binary_broadcast_lower_rank_tensor", |net, x| {
        let mean = net.reduce("mean", x, &[0, 1], Some(false));
        net.binary("sub", &mean, x)
    });
}

fn binary(list: &mut List, func: &str) {
    let (low, high) = (0.5, 2.0);
    list.case(&format!("binary_{func}_tensors"), |net| {
        let [a, b] = [(); 2].map(|()| net.input_in(&IMAGE, low, high));
        net.binary(func, &a, &b)
    });
    for (name, shape) in [("scalar", &[][..]), ("channels", &[3])] {
        list.case(&format!("binary_{func}_{name}"), |net| {
            let (x, constant) = (net.input_in(&IMAGE, low, high), net.weights_in(shape, low, high));
            net.binary(func, &x, &constant)
        });
    }
    list.case(&format!("binary_{func}_constant_first"), |net| {
        let (x, constant) = (net.input_in(&IMAGE, low, high), net.weights_in(&[3], low, high));
        net.binary(func, &constant, &x)
    });
    list.on_image(&format!("binary_{func}_folded"), |net, x| {
        let [a, b] = [(); 2].map(|()| net.weights_in(&[3], low, high));
        let constant = net.binary(func, &a, &b);
        net.binary("mul", x, &constant)
    });
}
