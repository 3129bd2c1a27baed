//! The check that comes before NVIDIA's own parser.

use std::fs;

use nvinfer_model::uff::fatal_to_nvidias_parser;
use nvinfer_testkit::{Outcome, Trial, corpus, trials, uff};

pub fn tests() -> Vec<Trial> {
    trials![only_the_cases_that_crash_nvidias_parser_are_named, real_files_reach_nvidias_parser]
}

fn only_the_cases_that_crash_nvidias_parser_are_named() -> Outcome {
    let named = uff::cases().into_iter().filter_map(|case| {
        let fault = fatal_to_nvidias_parser(&case.bytes, &[], &[&case.output])?;
        Some(format!("{}: {fault}", case.name))
    });
    let expected = [
        r#"expand_dims_negative: the ExpandDims node "expanddims_2" has a negative axis"#,
        r#"pad_folded: the Pad node "pad_4" pads a constant"#,
        r#"net_conv_1d: the Conv node "conv_5" has computed weights"#,
    ];
    assert_eq!(Vec::from_iter(named), expected);
    Ok(())
}

/// `small_cnn` has Keras's `Conv1D`, which that parser cannot read either.
fn real_files_reach_nvidias_parser() -> Outcome {
    for name in ["all_cnn", "lenet5_small", "ppo", "small_attention", "small_cnn"] {
        let bytes = fs::read(corpus()?.join(format!("uff/{name}.uff")))?;
        let fault = fatal_to_nvidias_parser(&bytes, &[], &[]);
        assert_eq!(fault.is_some(), name == "small_cnn", "{name}: {fault:?}");
    }
    Ok(())
}
