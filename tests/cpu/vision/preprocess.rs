use std::fs;

use nvinfer::DataType::{F16, F32, U8};
use nvinfer::model::caffe::read_binaryproto;
use nvinfer::vision::{
    AsFrame, ChannelOrder, ColourSpace, Fit, Frame, PixelFormat, Plane, Preprocess, Preset, Resize,
};
use nvinfer::{Dim, Tensor, TensorInfo};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::common::vision::{FORMATS, input, noisy, scattered};
use crate::common::{assert_close, assert_error, corpus};

pub fn trials() -> Vec<Trial> {
    trials![
        filters_match_pillow_and_opencv,
        formats_and_pitches_give_the_same_pixels,
        each_colour_space_gives_back_the_colours_that_it_encodes,
        a_letterbox_has_bars_of_its_colour,
        presets_have_their_published_numbers,
        a_mean_image_is_cropped_at_its_centre,
        bad_frames_and_options_are_refused,
    ]
}

fn filters_match_pillow_and_opencv() -> Outcome {
    let folder = tempfile::tempdir()?;
    let images = [[640, 362], [50, 34], [202, 300], [64, 64], [128, 128], [192, 10]]
        .map(|size| noisy(size, PixelFormat::Rgb, 1));
    let path =
        |[width, height]: [usize; 2], kind| folder.path().join(format!("{width}x{height}.{kind}"));
    for image in &images {
        fs::write(path(image.size(), "rgb"), image.bytes())?;
    }
    run_python(&["cv2", "numpy", "PIL"], include_str!("resize.py"), [folder.path()])?;

    for image in &images {
        let size = image.size();
        let compare = |kind, ours: Vec<f32>, tolerance| -> Outcome {
            let theirs = fs::read(path(size, kind))?;
            let worst = ours
                .iter()
                .zip(&theirs)
                .map(|(a, &b)| (a - f32::from(b)).abs())
                .fold(0.0, f32::max);
            assert!(
                ours.len() == theirs.len() && worst <= tolerance,
                "{kind} of {size:?} is {worst} off"
            );
            Ok(())
        };
        for (kind, resize, fit, channels) in [
            ("bicubic", Resize::AntialiasedBicubic, Fit::Stretch, 3),
            ("bilinear", Resize::AntialiasedBilinear, Fit::Stretch, 3),
            ("crop", Resize::AntialiasedBicubic, Fit::Crop(0.95), 3),
            ("luma", Resize::AntialiasedBilinear, Fit::Stretch, 1),
            ("nearest", Resize::Nearest, Fit::Stretch, 3),
            ("linear", Resize::Bilinear, Fit::Stretch, 3),
        ] {
            let steps = Preprocess::new().resize(resize).fit(fit);
            compare(
                kind,
                steps.apply([image], &input(F32, [1, 64, 64, channels]))?.to_f32()?,
                0.0,
            )?;
        }
        // OpenCV's matrix has only three decimals.
        for (kind, sixths) in [("nv12", 3), ("i420", 3), ("yuyv", 4)] {
            let bytes = &image.bytes()[..image.bytes().len() / 6 * sixths];
            let rgb = Frame::new(bytes, size, kind.parse()?)?.to_rgb()?;
            compare(kind, rgb.bytes().iter().map(|&byte| byte.into()).collect(), 1.0)?;
        }
    }
    Ok(())
}

fn formats_and_pitches_give_the_same_pixels() -> Outcome {
    for (format, bytes, rgb) in [
        (PixelFormat::Bgr, &[1u8, 2, 3][..], [3, 2, 1]),
        (PixelFormat::Rgba, &[1, 2, 3, 4], [1, 2, 3]),
        (PixelFormat::Bgra, &[1, 2, 3, 4], [3, 2, 1]),
        (PixelFormat::Grey, &[7], [7; 3]),
    ] {
        assert_eq!(Frame::new(bytes, [1, 1], format)?.to_rgb()?.bytes(), rgb);
    }
    let (steps, input) = (Preprocess::from(Preset::Timm), input(F16, [1, 3, 9, 11]));
    for format in FORMATS {
        let image = noisy([38, 22], format, 2);
        let (bytes, planes) = scattered(&image);
        let expected = steps.apply([image.as_frame().to_rgb()?], &input)?;
        assert_eq!(
            steps.apply([Frame::with_planes(&bytes, [38, 22], format, &planes)?], &input)?,
            expected
        );
        assert_eq!((expected.data_type(), expected.shape()), (F16, &[1, 3, 9, 11][..]));
    }
    Ok(())
}

fn each_colour_space_gives_back_the_colours_that_it_encodes() -> Outcome {
    for (name, [red, blue], [black, luma, chroma]) in [
        ("bt601", [0.299, 0.114], [16., 219., 224.]),
        ("bt601-full", [0.299, 0.114], [0., 255., 255.]),
        ("BT.709", [0.2126, 0.0722], [16., 219., 224.]),
        ("bt709_full", [0.2126, 0.0722], [0., 255., 255.]),
    ] {
        for rgb in [[200_u8, 30, 30], [20, 210, 90], [40, 60, 230], [0; 3], [255; 3]] {
            let [r, g, b] = rgb.map(|byte| f64::from(byte) / 255.);
            let y = red * r + (1. - red - blue) * g + blue * b;
            let [u, v] =
                [(b - y) / (1. - blue), (r - y) / (1. - red)].map(|it| 128. + chroma * it / 2.);
            let [y, u, v] = [black + luma * y, u, v].map(|it| it.round() as u8);
            let pitched = [y, y, 9, 9, y, y, 9, 9, u, 9, v];
            let frame = Frame::with_pitch(&pitched, [2, 2], PixelFormat::I420, 4)?;
            let decoded = frame.in_colours(name.parse::<ColourSpace>()?).to_rgb()?;
            let mut pairs = decoded.bytes().iter().zip(rgb.iter().cycle());
            assert!(
                pairs.all(|(a, b)| a.abs_diff(*b) <= 1),
                "{name}: {rgb:?} is {:?}",
                decoded.bytes()
            );
        }
    }
    Ok(())
}

fn a_letterbox_has_bars_of_its_colour() -> Outcome {
    let steps = Preprocess::new().fit(Fit::Letterbox([1, 2, 3])).order(ChannelOrder::Bgr);
    let [wide, tall] =
        [[8, 4], [4, 8]].map(|size| Frame::new(&[50u8; 32], size, PixelFormat::Grey).unwrap());
    let values = steps.apply([wide, tall], &input(F32, [1, 3, 4, 4]))?.to_f32()?;
    let rows = [3., 2., 1.].map(|bar| [[bar; 4], [50.; 4], [50.; 4], [bar; 4]]);
    let columns = [3., 2., 1.].map(|bar| [[bar, 50., 50., bar]; 4]);
    assert_eq!(values, [rows, columns].as_flattened().as_flattened().as_flattened());
    Ok(())
}

fn presets_have_their_published_numbers() -> Outcome {
    let frame = Frame::new(&[255u8, 51, 0], [1, 1], PixelFormat::Rgb)?;
    let imagenet = [0.515 / 0.229, -0.256 / 0.224, -0.406 / 0.225];
    for (name, expected) in [
        ("jetson-onnx", imagenet),
        ("torchvision", imagenet),
        ("timm", imagenet),
        ("jetson-caffe", [-104.007, -65.669, 132.321]),
        ("jetson-segnet", [0.0, 51.0, 255.0]),
        ("jetson-inception", [1.0, -0.6, -1.0]),
        ("unit", [1.0, 0.2, 0.0]),
    ] {
        let steps = Preprocess::from(name.parse::<Preset>()?);
        assert_close(&steps.apply([frame], &input(F32, [1, 3, 1, 1]))?.to_f32()?, &expected, 1e-5);
    }
    assert_error("caffe".parse::<Preset>(), &["jetson-caffe"]);
    Ok(())
}

fn a_mean_image_is_cropped_at_its_centre() -> Outcome {
    let mean = read_binaryproto(corpus("caffe/age_gender_mean.binaryproto")?)?;
    let frame = Frame::new(&[200u8], [1, 1], PixelFormat::Grey)?;
    let steps = Preprocess::new().mean([9.0; 3]).mean_image(mean.clone()).scale([2.0; 3]);
    let values = steps.apply([frame], &input(F32, [1, 227, 227, 3]))?.to_f32()?;
    let (channel, y, x) = (2, 5, 220);
    let subtracted = mean.as_slice::<f32>()?[(channel * 256 + y + 14) * 256 + x + 14];
    assert_eq!(values[(y * 227 + x) * 3 + channel], (200.0 - subtracted) * 2.0);
    assert_error(steps.apply([frame], &input(F32, [1, 3, 300, 227])), &["does not cover"]);
    Ok(())
}

fn bad_frames_and_options_are_refused() -> Outcome {
    let bytes = [0u8; 24];
    assert_error(Frame::new(&bytes, [3, 3], PixelFormat::Rgb), &["has 24 bytes", "takes 27"]);
    assert_error(Frame::new(&bytes, [3, 2], PixelFormat::Rgb), &["has 24 bytes", "takes 18"]);
    assert_error(Frame::new(&bytes, [0, 2], PixelFormat::Rgb), &["0x2"]);
    assert_error(Frame::new(&bytes, [usize::MAX, 2], PixelFormat::Rgb), &["32768"]);
    assert_error(Frame::new(&bytes, [3, 3], PixelFormat::Nv12), &["takes 17"]);
    assert_error(Frame::new(&bytes, [3, 4], PixelFormat::Yuyv), &["takes 32"]);
    assert_error(Frame::with_pitch(&bytes, [2, 2], PixelFormat::I420, 3), &["odd pitch"]);
    let planes = |offset| [Plane { offset: 0, pitch: 2 }, Plane { offset, pitch: 2 }];
    for (format, offset, words) in [
        (PixelFormat::I420, 4, "3 planes"),
        (PixelFormat::Nv12, 23, "takes 25"),
        (PixelFormat::Nv12, usize::MAX, "offset"),
    ] {
        assert_error(Frame::with_planes(&bytes, [2, 2], format, &planes(offset)), &[words]);
    }
    assert_error(Frame::new(&[0f32; 3], [1, 1], PixelFormat::Rgb), &["f32"]);
    for pitch in [8, usize::MAX] {
        assert_error(Frame::with_pitch(&bytes, [3, 2], PixelFormat::Rgb, pitch), &["pitch"]);
    }

    let frame = Frame::with_pitch(&bytes, [3, 2], PixelFormat::Rgb, 12)?;
    let (steps, good) = (Preprocess::new, input(F32, [1, 3, 4, 4]));
    for share in [0.0, 1.5, f64::NAN] {
        assert_error(steps().fit(Fit::Crop(share)).apply([frame], &good), &["crop"]);
    }
    assert_error(steps().normalize([0.5; 3], [0.0; 3]).apply([frame], &good), &["scale", "finite"]);
    assert_error(steps().mean_image(Tensor::scalar(1f32)).apply([frame], &good), &["mean_image"]);
    assert_error(steps().apply([frame], &input(U8, [1, 3, 4, 4])), &["f32 or f16"]);
    assert_error(steps().apply([frame], &input(F32, [1, 5, 4, 4])), &["1 or 3 channels"]);
    let dynamic =
        TensorInfo::new("x", F32, Some(vec![1.into(), 3.into(), Dim::from("h"), 4.into()]));
    assert_error(steps().apply([frame], &dynamic), &["no fixed size"]);
    Ok(())
}
