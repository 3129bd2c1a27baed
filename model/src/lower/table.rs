//! What each target lacks or misreads, and what takes its place.
//!
//! A node gets the first row that it fits and that its target does not have. A row with no rule is
//! a refusal. The versions up to 10.1 are from the parsers' sources, and the later ones from their
//! changelog; TensorRT-RTX 1.3 has about the parser of 10.14.

use super::form::{Form, form};
use super::inline;
use super::rules::{
    attention, einsum, fused, integer_products, layout, losses, narrow, normalization, pointwise,
    quantize, recurrent, resize, sampling, scatter, selection, sequences, tract, types, windows,
};
use super::target::{NEVER, OLDEST, RTX};
use crate::DataType;

const REDUCTIONS: &str = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean \
                          ReduceMin ReduceProd ReduceSum ReduceSumSquare";
const POOLINGS: &str = "AveragePool LpPool MaxPool";
const Q_DQ: &str = "DequantizeLinear QuantizeLinear";

#[rustfmt::skip]
pub(super) static FORMS: &[Form] = &[
    // What is known in advance, for every target.
    form("If").when("", inline::is_decided).by(inline::taken_branch),
    form("Loop").when("carries a sequence", inline::uses_sequences).by(inline::unroll),
    form("Split").when("", |it| it.input(0).is_constant() && !it.walk.settings.keeps_weights).by(layout::split_by_slices),
    form("CastLike").when("", |it| it.input(1).data_type() != DataType::Other).by(pointwise::cast_like),
    form("SplitToSequence").by(sequences::split),
    form("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength").by(sequences::operation),
    form("Identity").when("", |it| sequences::of(it.input(0)).is_ok()).by(sequences::operation),
    form("SequenceMap").by(sequences::map),
    form("Optional OptionalGetElement OptionalHasElement").by(sequences::optional),

    // onnxruntime's own operations.
    form("ms.DequantizeLinear ms.Gelu ms.GridSample ms.QuantizeLinear ms.Trilu").by(fused::standard),
    form("ms.BiasGelu ms.FastGelu").by(fused::gelu),
    form("ms.QuickGelu").by(pointwise::swish),
    form("ms.BiasSplitGelu").by(fused::split_gelu),
    form("ms.BiasAdd").by(fused::bias_add),
    form("ms.BiasSoftmax").by(fused::bias_softmax),
    form("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization").by(fused::skip_normalization),
    form("SimplifiedLayerNormalization").by(fused::simple_normalization),
    form("ms.EmbedLayerNormalization").by(fused::embedding),
    form("ms.GroupNorm").by(fused::group_normalization),
    form("ms.FusedConv ms.NhwcConv").by(fused::convolution),
    form("ms.FusedGemm").by(fused::gemm),
    form("ms.FusedMatMul ms.TransposeMatMul").by(fused::matrix_product),
    form("ms.Attention").by(attention::projected),
    form("ms.MultiHeadAttention").by(attention::multi_head),
    form("ms.RotaryEmbedding").by(attention::fused_rotary),

    // Quantisation.
    form("Mul").when("", integer_products::ends_dynamic_product).by(integer_products::dynamic_product).cpu_keeps(),
    form("ms.DynamicQuantizeMatMul").by(integer_products::dynamic_matrix_product),
    form("ms.MatMulIntegerToFloat").by(integer_products::product_to_floats),
    form("ms.QAttention").by(integer_products::attention),
    form("ms.DynamicQuantizeLSTM").by(integer_products::lstm),
    form("ms.MatMulNBits").by(integer_products::packed_product),
    form("QLinearConv QLinearMatMul ms.QGemm ms.QLinearAdd ms.QLinearAveragePool ms.QLinearConcat ms.QLinearGlobalAveragePool \
          ms.QLinearLeakyRelu ms.QLinearMul ms.QLinearSigmoid ms.QLinearSoftmax ms.QLinearWhere").by(quantize::linear),
    form("ms.*").when("is one of onnxruntime's own operations, with no standard form here", |_| true).no_parser(),
    form("DynamicQuantizeLinear").no_parser().no_cpu().by(quantize::dynamic),
    form("ConvInteger MatMulInteger").no_parser().no_cpu().by(integer_products::exact),
    form("QuantizeLinear").when("", quantize::is_unfit).no_parser().by(quantize::quantize),
    form("DequantizeLinear").when("", quantize::is_unfit).no_parser().by(quantize::dequantize),
    form("QuantizeLinear").when("", quantize::has_integers).only_cpu_lacks().by(quantize::quantize),
    form("DequantizeLinear").when("", quantize::has_integers).only_cpu_lacks().by(quantize::dequantize),
    form("QuantizeLinear").when("gives INT4", |it| types::involves(it, &[DataType::I4])).since((10, 0), RTX).by(quantize::quantize),
    form("DequantizeLinear").when("reads INT4", |it| types::involves(it, &[DataType::I4])).since((10, 0), RTX).by(quantize::dequantize),
    form(Q_DQ).when("works on FP4", |it| types::involves(it, &[DataType::F4E2M1])).since((10, 8), RTX),

    // Types.
    form("*").when("works on FP8", |it| types::involves(it, &[DataType::F8E4M3])).since((9, 0), RTX),
    form("*").when("works on BF16", |it| types::involves(it, &[DataType::BF16])).since((9, 0), RTX),
    form("ConstantOfShape").when("", narrow::is_narrow).no_parser().by(layout::fill),
    form("BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor").no_parser(),
    form("*").when("works on integers of 8 or 16 bits", narrow::is_narrow).no_parser().by(narrow::on_carriers),
    form("ArgMax ArgMin TopK").when("works on integers", types::on_integers).since((8, 6), RTX).by(types::in_floats),
    form("Resize").when("works on integers", types::on_integers).no_parser().by(resize::by_axis),
    form("Abs Relu Sign").when("works on integers", types::on_integers).since((10, 0), RTX).no_cpu().by(pointwise::by_extremes),
    form("Pow").when("works on integers", types::has_integer_operand).no_parser().no_cpu().by(types::power),
    form("MatMul").when("works on integers", types::on_integers).no_parser().by(types::integer_product),
    form("Gemm").when("works on integers", types::on_integers).no_parser().no_cpu().by(pointwise::gemm),
    form("Equal Where").when("works on booleans", types::on_booleans).since((8, 5), RTX).no_cpu().by(types::in_integers),
    form("Gather GatherElements GatherND Pad ScatterElements ScatterND Trilu").when("works on booleans", types::on_booleans)
        .since((10, 0), RTX).by(types::in_integers),
    form("ReduceMax ReduceMin").when("works on booleans", types::on_booleans).no_parser().no_cpu().by(types::any_or_all),
    // These versions read an FP16 bound or fill value as FP32.
    form("Clip").when("works on FP16", types::on_halves).since((8, 5), RTX).by(pointwise::by_extremes),
    form("Pad").when("works on FP16", |it| types::on_halves(it) && it.optional(2).is_some()).since((8, 5), RTX).by(types::in_floats),
    form("Pad").when("fills with an integer", |it| types::on_integers(it) && !matches!(it.optional(2).map(|x| x.int()), None | Some(Ok(0))))
        .since((8, 5), RTX).by(layout::pad_with_zero),
    form("Range").when("has computed bounds that are floats", |it| it.input(0).data_type().is_float()).since((8, 5), RTX).by(types::float_range),

    // Operations that are written out of simpler ones.
    form("HardSwish").since((8, 5), RTX).opset(14).by(pointwise::hard_swish),
    form("Gelu").since((10, 0), RTX).opset(20).no_cpu().by(pointwise::gelu),
    form("Mish").since((10, 0), RTX).opset(18).no_cpu().by(pointwise::mish),
    form("Swish").since(NEVER, (1, 6)).opset(24).no_cpu().by(pointwise::swish),
    form("GeGLU SwiGLU").no_parser().no_cpu().by(pointwise::gated),
    form("Celu").since((8, 4), RTX).no_cpu().by(pointwise::celu),
    form("Shrink").since((8, 4), RTX).by(pointwise::shrink),
    form("IsInf").since((8, 6), RTX).no_cpu().by(pointwise::is_infinite),
    form("IsInf").when("works on FP16", types::on_halves).since(OLDEST, RTX).opset(20).by(types::in_floats),
    form("Equal").when("compares with an infinity", pointwise::has_infinity).since(NEVER, RTX).by(pointwise::beyond_largest),
    form("Xor").since((8, 4), RTX).by(pointwise::exclusive_or),
    form("Mod").since((8, 5), RTX).by(pointwise::modulo),
    form("CastLike").since((9, 2), RTX).opset(15).by(pointwise::cast_like),
    form("Hardmax").since((9, 2), RTX).by(selection::hardmax),
    form("OneHot").since((8, 5), RTX).no_cpu().by(selection::one_hot),
    form("BlackmanWindow HammingWindow HannWindow").no_parser().no_cpu().by(pointwise::window),
    form("Bernoulli").no_parser().by(pointwise::bernoulli),
    form("Dropout").when("is in training mode", pointwise::is_training).no_parser().no_cpu(),
    form("Dropout").when("", |it| it.node.inputs.len() > 1 || it.node.outputs.len() > 1).no_parser().no_cpu().by(pointwise::dropout),
    // 8.2.1 gives it no outputs.
    form("Gemm").when("has no bias", |it| it.optional(2).is_none()).since((8, 4), RTX).by(pointwise::gemm),
    form("NegativeLogLikelihoodLoss").no_parser().no_cpu().by(losses::negative_log_likelihood),
    form("SoftmaxCrossEntropyLoss").no_parser().no_cpu().by(losses::cross_entropy),

    // Normalisation and attention.
    form("LayerNormalization").since((8, 6), RTX).opset(17).no_cpu().by(normalization::layer),
    form("LayerNormalization").when("gives its statistics", |it| it.node.outputs.len() > 1).no_parser().by(normalization::layer),
    form("LayerNormalization").when("has no bias", |it| it.optional(2).is_none()).since((10, 0), RTX).by(normalization::with_zero_bias),
    form("RMSNormalization").since((10, 15), (1, 4)).opset(23).no_cpu().by(normalization::root_mean),
    form("GroupNormalization").since((8, 6), RTX).opset(18).no_cpu().by(normalization::group),
    form("GroupNormalization").when("has a scale for each channel", |it| it.walk.source_opset >= 21 || normalization::scales_each_channel(it))
        .since((10, 9), RTX).opset(21).by(normalization::group),
    // Before 10 it is a stock plugin, which needs cuDNN.
    form("InstanceNormalization").since((10, 0), RTX).no_cpu().by(normalization::instance),
    form("MeanVarianceNormalization").since((8, 5), RTX).no_cpu().by(normalization::mean_variance),
    form("MeanVarianceNormalization").when("has an epsilon", |it| it.node.float("epsilon").is_some()).by(normalization::mean_variance),
    form("BatchNormalization").when("is in training mode", |it| it.flag("training_mode")).no_parser().no_cpu().by(normalization::training_batch),
    form("Attention").since((10, 14), RTX).opset(23).no_cpu().by(attention::standard),
    form("Attention").when("has no fused kernel", attention::may_lack_kernel).no_parser().by(attention::standard),
    form("RotaryEmbedding").since((10, 15), (1, 4)).opset(23).no_cpu().by(attention::rotary),
    form("RotaryEmbedding").when("has a dynamic axis", |it| it.inputs().iter().any(|x| x.fact(|fact| fact.fixed_shape()).is_none())).no_parser().by(attention::rotary),

    // Axes and sizes.
    form(REDUCTIONS).when("has axes that are computed from the data", |it| it.optional(1).is_some()).no_parser().no_cpu(),
    form("Squeeze Unsqueeze").when("has axes that are computed from the data", |it| it.optional(1).is_some_and(|x| !x.is_constant())).since((10, 7), RTX),
    form("CumSum").when("has an axis that is computed from the data", |it| !it.input(1).is_constant()).since((10, 8), RTX),
    form("Slice").when("has axes that are computed from the data", |it| it.optional(3).is_some_and(|x| !x.is_constant())).since((10, 3), RTX),
    form(REDUCTIONS).when("reduces no axis", normalization::has_no_axes).by(normalization::reduce_nothing),
    form("Shape").when("has a start or an end", layout::has_range).since((10, 0), RTX).opset(15).by(layout::shape_range),
    form("Split").when("has parts that may be uneven", layout::may_be_uneven).since((10, 0), RTX).opset(18).no_cpu().by(layout::split_by_slices),
    form("Squeeze").when("names no axes", |it| it.optional(1).is_none()).no_parser().by(layout::squeeze_ones),
    form("Reshape").when("has a length of 0", layout::has_literal_zero).since((8, 5), RTX).opset(14).by(layout::empty_reshape),
    // TensorRT 8 takes every empty constant for one of floats.
    form("Concat").when("must keep its precision", layout::is_summed).no_parser().by(layout::sum_of_padded),
    form("Concat Expand Reshape").when("has an empty operand", layout::has_empty_operand).since((9, 0), RTX).no_cpu().by(layout::without_empty_operand),
    // 8.5 mistakes the values of two such nodes for the same weights.
    form("ConstantOfShape").since((9, 0), RTX).by(layout::fill),
    form("Flatten").when("has fewer than three axes", layout::is_flat_and_moved).since((8, 5), RTX).by(layout::flatten),
    // Between a matrix product and an addition it crashes the builder, as in a Swin whose window
    // has come to cover the picture.
    form("Transpose").when("moves only axes of length 1", layout::moves_nothing).no_parser().by(layout::transpose_as_reshape),
    form("Transpose").when("moves only axes that will have length 1", layout::will_move_nothing).no_parser().by(layout::transpose_by_shape),
    form("SpaceToDepth").when("is in mode CRD", |it| it.text("mode", "") == "CRD").by(layout::space_to_depth),
    form("CenterCropPad").no_parser().no_cpu().by(layout::center_crop_pad),
    form("Pad").when("names its axes", |it| it.optional(3).is_some()).by(layout::pad_all_axes),
    form("Pad").when("crops", layout::crops).only_cpu_lacks().by(layout::crop_and_pad),
    form("Pad").when("wraps around", |it| it.text("mode", "") == "wrap").since((10, 0), RTX).opset(19).by(layout::pad_by_index),
    form("Pad").when("", |it| it.text("mode", "constant") != "constant").only_cpu_lacks().by(layout::pad_by_index),
    form("Trilu").since((8, 5), RTX).opset(14).by(layout::triangle),
    form("Trilu").when("has more than three axes", |it| !matches!(it.input(0).rank(), Ok(..=3))).since((8, 6), RTX).by(layout::triangle),
    form("Trilu").when("masks infinities", layout::masks_infinities).no_parser().by(layout::triangle),

    // Choosing and scattering.
    form("TopK").when("has a K that is computed", |it| !it.input(1).is_constant()).since((8, 6), RTX).by(selection::in_rounds),
    form("TopK").when("has a K over 3840", selection::takes_too_many).no_parser().by(selection::in_rounds),
    form("TopK").when("takes the smallest", |it| it.int("largest", 1) == 0).since((8, 5), RTX).by(selection::smallest),
    form("ScatterElements").when("has a reduction", scatter::combines).since((10, 0), NEVER).opset(18).by(scatter::elements),
    form("ScatterElements").when("has more indices than places", scatter::may_overfill).no_parser().by(scatter::elements),
    form("ScatterND").when("has a reduction", scatter::combines).no_parser().opset(18).by(scatter::blocks),
    form("TensorScatter").since((10, 15), (1, 6)).opset(24).no_cpu().by(scatter::into_cache),

    // Resampling.
    form("Resize").when("crops its input (tf_crop_and_resize)", |it| resize::transform(it) == "tf_crop_and_resize").no_parser(),
    // onnxruntime and TensorRT align to the rounded size, and ONNX's own tests to the exact one.
    form("Resize").when("aligns its corners to a size that it rounds", |it| resize::transform(it) == "align_corners" && resize::may_round_size(it)).only_cpu_lacks(),
    form("Resize").when("has antialiasing", |it| it.flag("antialias") && resize::mode(it) != "nearest").no_parser().no_cpu().by(resize::by_axis),
    form("Resize").when("keeps the aspect ratio", resize::keeps_aspect).no_parser().no_cpu().by(resize::by_axis),
    form("Resize").when("is half_pixel_symmetric", |it| resize::transform(it) == "half_pixel_symmetric").no_parser().no_cpu().by(resize::by_axis),
    form("Resize").when("names its axes", |it| it.node.ints("axes").is_some()).no_parser().no_cpu().by(resize::over_all_axes),
    form("Resize").when("has scales that are computed", resize::has_computed_scales).since((8, 5), RTX).by(resize::with_sizes),
    form("Resize").when("is cubic", |it| resize::mode(it) == "cubic").since((8, 5), RTX).by(resize::by_axis),
    form("Resize").when("interpolates along leading axes", resize::reaches_far).no_parser().by(resize::by_axis),
    form("GridSample").since((8, 5), RTX).opset(16).no_cpu().by(sampling::grid_sample),
    form("GridSample").when("samples no picture", |it| !matches!(it.input(0).rank(), Ok(4) | Err(_))).no_parser().by(sampling::grid_sample),
    form("GridSample").when("is in mode cubic", |it| it.walk.opset >= 20 && it.text("mode", "") == "bicubic").since(NEVER, (1, 6)).by(sampling::grid_sample),
    form("AffineGrid").no_parser().no_cpu().by(sampling::affine_grid),

    // Windows, products and recurrences.
    form("MaxPool").when("gives indices", |it| it.node.outputs.len() > 1).no_parser(),
    // onnxruntime and ONNX's own tests count the last window's places differently.
    form("AveragePool").when("is dilated, rounds up and counts its padding",
        |it| windows::is_dilated(it) && it.flag("ceil_mode") && it.flag("count_include_pad")).only_cpu_lacks(),
    form(POOLINGS).when("is dilated", windows::is_dilated).no_parser().no_cpu().by(windows::pooling),
    form("AveragePool").when("is padded unevenly", windows::has_uneven_pads).since((8, 5), RTX).by(windows::pooling),
    // The parsers keep such a window, and onnxruntime, PyTorch and opset 22 drop it.
    form(POOLINGS).when("may round up to a window that starts in the padding", windows::may_overshoot).no_parser().by(windows::pooling),
    form("LpPool").when("rounds up", |it| it.flag("ceil_mode")).no_parser().by(windows::pooling),
    form("LpPool").only_cpu_lacks().by(windows::pooling),
    form("Conv").when("has weights that are computed", windows::has_computed_weights).since((8, 5), RTX).by(windows::by_patches),
    form("Conv ConvTranspose").when("has a bias that is computed", |it| it.optional(2).is_some_and(|x| !x.is_constant())).since((8, 5), RTX).by(windows::bias_apart),
    form("ConvTranspose").when("has weights that are computed", windows::has_computed_weights).since((8, 5), RTX),
    // TF32 would round positions from 2048 on, as in a rotary embedding's angles.
    form("MatMul").when("is an outer product", einsum::is_outer_product).no_parser().by(einsum::outer_product),
    form("Einsum").when("is an outer product", einsum::sums_nothing).no_parser().by(einsum::broadcast_product),
    form("Einsum").when("has an ellipsis, a diagonal, broadcasting or three operands", einsum::is_general).since((10, 12), RTX).no_cpu().by(einsum::in_pairs),
    form("GRU LSTM RNN").when("has the batch first", |it| it.flag("layout")).by(recurrent::time_first),
    form("GRU LSTM RNN").when("runs in reverse", |it| it.text("direction", "") == "reverse").only_cpu_lacks().by(recurrent::forwards),

    // What tract alone lacks or gets wrong.
    form("Loop").only_cpu_lacks().by(inline::unroll),
    form("Resize").when("", |it| resize::transform(it) != "tf_crop_and_resize").only_cpu_lacks().by(resize::by_axis),
    form("LogSoftmax").only_cpu_lacks().by(tract::log_softmax),
    form("GlobalMaxPool MaxPool ReduceMax ReduceMin").when("", tract::may_be_infinite)
        .only_cpu_lacks().by(tract::extreme),
    form("Cast").when("", |it| it.int("to", 0) == DataType::I64.code() && it.input(0).data_type() != DataType::I64).only_cpu_lacks().by(tract::to_integers),
    form("BitShift").only_cpu_lacks().by(tract::shift),
    form("GatherND ScatterND").only_cpu_lacks().by(tract::from_the_front),
    form("DFT").only_cpu_lacks().by(tract::fourier),
    form("Pad Range").when("", tract::has_vector_operand).only_cpu_lacks().by(tract::with_scalars),
    form("Gemm").when("", |it| !matches!(it.input(0).rank(), Ok(2))).only_cpu_lacks().by(pointwise::gemm),

    // Operations with no replacement.
    form("NonMaxSuppression NonZero").since((8, 5), NEVER),
    form("RandomNormal RandomNormalLike").since((8, 5), RTX),
    form("RoiAlign").since((8, 5), NEVER).no_cpu(),
    form("DeformConv").since((10, 1), NEVER).no_cpu(),
    form("STFT").since((10, 5), RTX),
    form("GlobalLpPool").only_cpu_lacks(),
    form("Compress DFT Expm1 Log1p MelWeightMatrix Multinomial").no_parser(),
    form("BitCast CausalConvWithState Col2Im CumProd DequantizePacked Det GroupedMatMul ImageDecoder LinearAttention LogCumSumExp \
          MaxRoiPool MaxUnpool RegexFullMatch StringConcat StringNormalizer StringSplit \
          TfIdfVectorizer Unique").no_parser().no_cpu(),
];

#[cfg(test)]
mod tests {
    use crate::{DataType, GraphBuilder, Target, Tensor};

    /// Before TensorRT 10 the parser would take a plugin, which no compatible plan may hold.
    #[test]
    fn tensorrt_8_6_is_given_no_instance_normalization() {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DataType::F32, [1, 2, 4, 4]);
        let ones = graph.constant("ones", Tensor::vector(vec![1_f32; 2]));
        let y = graph.op("InstanceNormalization", [x, ones, ones]);
        graph.output("y", y);
        let model = graph.finish().unwrap();
        let keeps_it = |(major, minor)| {
            let mut model = model.clone();
            model.lower(Target::tensorrt(major, minor)).unwrap();
            model.operations().any(|(_, operation)| operation == "InstanceNormalization")
        };
        assert_eq!([(8, 6), (9, 2), (10, 0)].map(keeps_it), [false, false, true]);
    }
}
