//! Operations that move, pick or reduce elements.

use super::layers::batch_and;
use super::{IMAGE, List};

pub(super) fn add(list: &mut List) {
    reshapes(list);
    joins(list);
    picks(list);
    reductions(list);
}

fn reshapes(list: &mut List) {
    for (name, sizes) in [
        ("free_batch", &[-1, 3, 14, 3][..]),
        ("copied_sizes", &[0, 0, -1, 1]),
        ("rank_3", &[-1, 42, 3]),
        ("into_batch", &[-1, 21]),
    ] {
        list.on_image(&format!("reshape_{name}"), |net, x| {
            let sizes = net.list(sizes);
            net.reshape(x, &sizes)
        });
    }
    list.on_image("reshape_by_shape", |net, x| {
        let sizes = batch_and(net, x, &[-1, 1, 3]);
        net.reshape(x, &sizes)
    });
    list.on_image("reshape_by_shape_arithmetic", |net, x| {
        let shape = net.shape(x);
        let [n, h, w, c] = ["0", "1", "2", "-1"].map(|axis| net.slice(&shape, axis));
        let (rows, columns) = (net.binary("mul", &n, &h), net.binary("mul", &w, &c));
        let sizes = net.stack(&[&rows, &columns], 0);
        net.reshape(x, &sizes)
    });
    list.on_image("flatten", |net, x| net.flatten(x));
    for (name, permutation) in
        [("to_nchw", [0, 3, 1, 2]), ("spatial", [0, 2, 1, 3]), ("batch", [2, 0, 3, 1])]
    {
        list.on_image(&format!("transpose_{name}"), |net, x| {
            let x = net.activation("tanh", x);
            net.transpose(&x, &permutation)
        });
    }
    list.on_image("transpose_and_back", |net, x| {
        let x = net.transpose(x, &[0, 3, 1, 2]);
        let x = net.activation("tanh", &x);
        net.transpose(&x, &[0, 2, 3, 1])
    });
    list.on_image("transpose_folded", |net, x| {
        let constant = net.weights(&[3, 6, 7]);
        let constant = net.transpose(&constant, &[1, 2, 0]);
        net.binary("add", x, &constant)
    });
    for (name, sample, axes) in [
        ("height", [1, 7, 3], &[1][..]),
        ("spatial", [1, 1, 3], &[1, 2]),
        ("negative", [6, 7, 1], &[-1]),
    ] {
        list.case(&format!("squeeze_{name}"), |net| {
            let x = net.input(&sample);
            let x = net.activation("tanh", &x);
            net.squeeze(&x, axes)
        });
    }
    list.on_image("squeeze_all_folded", |net, x| {
        let constant = net.weights(&[1, 7, 1, 3, 1]);
        let constant = net.squeeze(&constant, &[]);
        net.binary("add", x, &constant)
    });
    for (name, axis) in [("1", 1), ("3", 3), ("negative", -1)] {
        list.on_image(&format!("expand_dims_{name}"), |net, x| net.expand_dims(x, axis));
    }
}

fn joins(list: &mut List) {
    for (name, axis, sample) in [
        ("channels", 3, [6, 7, 2]),
        ("negative", -1, [6, 7, 2]),
        ("height", 1, [2, 7, 3]),
        ("width", 2, [6, 4, 3]),
        ("batch", 0, IMAGE),
    ] {
        list.on_image(&format!("concat_{name}"), |net, x| {
            let other = net.input(&sample);
            net.concat(&[x, &other], axis)
        });
    }
    list.on_image("concat_single", |net, x| net.concat(&[x], 2));
    for (name, axis) in [("1", 1), ("negative", -1)] {
        list.on_image(&format!("stack_tensors_{name}"), |net, x| {
            let other = net.activation("tanh", x);
            net.stack(&[x, &other], axis)
        });
    }
    list.on_image("stack_and_concat_folded", |net, x| {
        let [a, b, c] = [&[7][..], &[7], &[7, 1]].map(|shape| net.weights(shape));
        let pair = net.stack(&[&a, &b], 1);
        let constant = net.concat(&[&c, &pair], 1);
        net.binary("add", x, &constant)
    });
    for (name, paddings) in [
        ("spatial", [[0, 0], [1, 1], [2, 2], [0, 0]]),
        ("uneven", [[0, 0], [0, 1], [2, 3], [0, 0]]),
        ("channels", [[0, 0], [0, 0], [0, 0], [1, 2]]),
    ] {
        list.on_image(&format!("pad_{name}"), |net, x| net.pad(x, &paddings));
    }
    list.on_image("pad_folded", |net, x| {
        let constant = net.weights(&[4, 2]);
        let constant = net.pad(&constant, &[[1, 2], [1, 0]]);
        net.binary("add", x, &constant)
    });
}

fn picks(list: &mut List) {
    for (name, text) in [
        ("crop", ":, 1:5, 2:6, :"),
        ("channels", ":, :, :, 1:"),
        ("strided", ":, ::2, 1::3, :"),
        ("negative", ":, -4:-1, :-2, :"),
        ("clamped", ":, -100:100, 3:100, :"),
        ("reversed", ":, :, :, ::-1"),
        ("backwards", ":, 4:0:-2, 100:-100:-3, :"),
        ("shrink", ":, 2, :, -1"),
        ("fewer_axes", ":, 1:3"),
        ("first_sample", "0"),
    ] {
        list.on_image(&format!("strided_slice_{name}"), |net, x| net.slice(x, text));
    }
    list.on_image("strided_slice_after_softmax", |net, x| {
        let x = net.softmax(x, "N+C");
        net.slice(&x, ":, :, :, ::2")
    });
    list.on_image("strided_slice_folded", |net, x| {
        let constant = net.weights(&[2, 15, 5]);
        let constant = net.slice(&constant, "1, -2::-2, 1:4");
        net.binary("add", x, &constant)
    });
    for (name, axis, shape, picks) in [
        ("channels", 3, &[4][..], &[2, 0, 0, 1][..]),
        ("height", 1, &[2], &[5, 1]),
        ("scalar", -2, &[], &[4]),
        ("matrix", 2, &[2, 2], &[6, 0, 3, 3]),
    ] {
        list.on_image(&format!("gather_v2_{name}"), |net, x| {
            let picks = net.ints(shape, picks);
            net.gather(x, &picks, Some(axis))
        });
    }
    list.on_image("gather_lookup", |net, x| {
        let (table, picks) = (net.weights(&[3, 5]), net.arg("ArgMax", x, 3));
        net.gather(&table, &picks, None)
    });
    list.on_image("gather_folded", |net, x| {
        let (table, picks) = (net.weights(&[4, 3]), net.list(&[3, 0, 1, 1, 2, 0, 3]));
        let constant = net.gather(&table, &picks, None);
        net.binary("add", x, &constant)
    });
}

fn reductions(list: &mut List) {
    for func in ["sum", "mean", "prod", "max", "min"] {
        for (name, axes, keepdims) in [
            ("spatial", &[1, 2][..], true),
            ("channels", &[-1], true),
            ("height_dropped", &[1], false),
        ] {
            list.case(&format!("reduce_{func}_{name}"), |net| {
                let x = net.input_in(&IMAGE, 0.5, 1.6);
                net.reduce(func, &x, axes, Some(keepdims))
            });
        }
        list.on_image(&format!("reduce_{func}_folded"), |net, x| {
            let constant = net.weights(&[2, 3, 2]);
            let constant = net.reduce(func, &constant, &[0, 2], Some(false));
            net.binary("mul", x, &constant)
        });
    }
    list.on_image("reduce_without_keepdims", |net, x| net.reduce("mean", x, &[1, 2], None));
    for operation in ["ArgMax", "ArgMin"] {
        for (name, axis) in [("channels", 3), ("height", 1), ("negative", -2)] {
            let name = format!("{}_{name}", operation.to_lowercase());
            list.on_image(&name, |net, x| net.arg(operation, x, axis));
        }
    }
}
