//! The kernel with which TensorRT-RTX loses a bias shows in the builder's log, with no GPU.

use nvinfer::{DataType, Precision};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::fusions::{ENDINGS, biased, defined, definitions};
use crate::common::models::noise;
use crate::common::{assert_close, builder, logs, reference, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        protecting_biases_changes_no_result,
        rtx_fuses_each_bias_as_an_addition,
        rtx_fuses_each_bias_of_a_definition_as_an_addition
    ]
}

fn protecting_biases_changes_no_result() -> Outcome {
    for ending in ENDINGS {
        let (model, x) = (biased(false, ending), noise(&[8, 256], 1, 1.0));
        let mut protected = model.clone();
        protected.protect_biases()?;
        let guards = protected.operations().filter(|&(_, operation)| operation == "Max").count();
        assert_eq!(guards, usize::from(ending != "batch norm, relu"), "{ending}");
        assert_close(&reference(&protected, &x)?, &reference(&model, &x)?, 1e-6);
    }
    Ok(())
}

fn rtx_fuses_each_bias_as_an_addition() -> Outcome {
    if !tensorrt()?.capabilities().compiles_at_run_time {
        return skip("TensorRT-RTX");
    }
    for precision in [Precision::Fp32, Precision::Fp16] {
        for ending in ENDINGS {
            let builder = builder()?.precision(precision.clone());
            let (plan, lines) = logs::collect(|| builder.build_plan(&biased(false, ending)));
            let log = plan.map(|_| lines.join("\n"))?;
            // The wrong kernel's name has no Add.
            assert!(log.contains("Name: __myl_") && !log.contains("Name: __myl_Fc_"), "{ending}");
        }
    }
    Ok(())
}

fn rtx_fuses_each_bias_of_a_definition_as_an_addition() -> Outcome {
    if !tensorrt()?.capabilities().compiles_at_run_time {
        return skip("TensorRT-RTX");
    }
    let (builder, mut wrong) = (builder()?, Vec::new());
    for (conv, data_type) in [(false, DataType::F32), (false, DataType::F16), (true, DataType::F16)]
    {
        for (ending, style) in definitions() {
            let definition = defined(conv, ending, style, data_type);
            let (plan, lines) = logs::collect(|| builder.build_plan(&definition));
            let log = plan.map(|_| lines.join("\n"))?;
            if !log.contains("Name: __myl_") || log.contains("Name: __myl_Fc_") {
                wrong.push((conv, data_type, ending, style));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    Ok(())
}
