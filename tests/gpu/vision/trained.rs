//! Trained networks on real photos, in the library and through the examples.

use std::fs;
use std::os::unix::fs::symlink;

use nvinfer::model::zoo;
use nvinfer::vision::{Classifier, Image, Network, Preset, Segmenter};
use nvinfer::{Launch, Precision};
use nvinfer_testkit::{Outcome, Stop, Trial, asset, skip, trial, trials};

use crate::common::vision::{example, finish, json_lines, photos, trained_segmenter};
use crate::common::{corpus, gpu, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        vision_resnet18_classifies_a_stream_of_photos,
        vision_imagenet_runs_a_plan,
        vision_imagenet_calibrates_on_a_folder,
        vision_segnet_runs_the_demo_s_network
    ];
    for name in ["sinet_softmax", "deeplab_person", "lanes"] {
        trials.push(trial(format!("vision_masks_agree_with_the_cpu_{name}"), move || {
            masks_agree(name)
        }));
    }
    trials
}

fn vision_resnet18_classifies_a_stream_of_photos() -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16).max_batch_size(8);
    let engine = builder.build(&zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?)?;
    let (mut classifier, photos, mut right) =
        (Classifier::new(&engine, Preset::Timm)?, photos()?, 0);
    classifier.classify_all(&photos, |(class, _), best| {
        right += usize::from(best[0].class == *class);
        Ok::<_, Stop>(())
    })?;
    println!("{right} of {} right", photos.len());
    assert!(right >= 51);
    assert_eq!(classifier.context().unwrap().last_launch(), Some(Launch::Graph));
    Ok(())
}

/// A road with two dashed and two solid lines, which the corpus has no photo of.
fn road() -> Outcome<Image> {
    let mut image = Image::new([640, 360], nvinfer::vision::PixelFormat::Rgb)?;
    for (index, pixel) in image.bytes_mut().as_chunks_mut().0.iter_mut().enumerate() {
        let (x, below) = ((index % 640) as f32 - 320.0, (index / 640) as f32 - 125.0);
        *pixel = match (x / below).abs() {
            _ if below <= 0.0 => [150, 180, 220],
            1.065..1.135 if 1500.0 / below % 4.0 < 2.0 => [220; 3],
            3.23..3.37 => [220; 3],
            ..3.8 => [130; 3],
            _ => [80, 100, 60],
        };
    }
    Ok(image)
}

fn masks_agree(name: &str) -> Outcome {
    let builder = gpu_builder()?.precision(Precision::Fp16);
    let (model, steps) = trained_segmenter(name)?;
    let photo = if name == "lanes" {
        road()?
    } else {
        Image::open(corpus("images/scenes/astronaut.png")?)?
    };
    let classes = |network: Network| -> Outcome<Vec<u16>> {
        Ok(Segmenter::new(network, steps.clone())?.segment(&photo)?.classes().unwrap().to_vec())
    };
    let (ours, theirs) = std::thread::scope(|scope| {
        let cpu = scope.spawn(|| classes(Network::reference(&model)));
        Outcome::Ok((classes(Network::build(&builder, &model))?, cpu.join().unwrap()?))
    })?;
    let share = |count: usize| count as f64 / theirs.len() as f64;
    let same = share(ours.iter().zip(&theirs).filter(|(a, b)| a == b).count());
    let found = share(theirs.iter().filter(|&&class| class == 1).count());
    println!("{name}: {:.3}% of pixels agree, and {:.1}% are class 1", 100.0 * same, 100.0 * found);
    // An empty mask must not be able to pass.
    assert!(same >= 0.995 && (0.007..0.9).contains(&found));
    Ok(())
}

fn vision_imagenet_runs_a_plan() -> Outcome {
    let (builder, folder) = (gpu_builder()?.precision(Precision::Fp16), tempfile::tempdir()?);
    let mut imagenet = example("imagenet", folder.path())?;
    let model = zoo::resnet18(&fs::read(asset("resnet18.safetensors")?)?)?;
    builder.build_plan(&model)?.save(folder.path().join("net.engine"))?;
    imagenet.args(["--model=net.engine", "--preset=timm", "--profile", "--json=-"]);
    let (json, errors) = finish(imagenet.arg(corpus("images/imagenet")?), 0);
    let (lines, photos) = (json_lines(&json), photos()?);
    let right = lines
        .iter()
        .zip(&photos)
        .filter(|(line, (class, _))| line["classes"][0]["class"] == *class);
    assert!(
        lines.len() == 63 && right.count() >= 51 && errors.contains("[preprocess]"),
        "{errors}"
    );
    Ok(())
}

fn vision_imagenet_calibrates_on_a_folder() -> Outcome {
    let (_, folder, digits) = (gpu()?, tempfile::tempdir()?, corpus("images/mnist")?);
    if !tensorrt()?.capabilities().int8_convolutions {
        return skip("a TensorRT with INT8 convolutions");
    }
    let mut imagenet = example("imagenet", folder.path())?;
    // An example has no timing cache, so its engines are kept instead.
    if let Some(timings) = std::env::var_os("NVINFER_TEST_TIMINGS") {
        imagenet.env("NVINFER_HOME", std::path::absolute(timings)?.with_extension("home"));
    }
    imagenet.arg("--model").arg(corpus("caffe/trained/lenet.caffemodel")?);
    imagenet.arg("--prototxt").arg(corpus("caffe/trained/lenet.prototxt")?);
    // The digits are dark on light, and LeNet was trained on the reverse.
    imagenet.args(["--preset=unit", "--mean=255", "--std=-255", "--json=-"]);
    imagenet.args(["--precision=int8", "--profile", "--calibration"]).args([&digits; 2]);
    let (json, errors) = finish(&mut imagenet, 0);
    println!("{errors}");
    let read: Vec<_> =
        json_lines(&json).iter().map(|it| it["classes"][0]["class"].clone()).collect();
    assert_eq!(read, Vec::from_iter((0..20).map(|index| index / 2)));
    Ok(())
}

fn vision_segnet_runs_the_demo_s_network() -> Outcome {
    let (_, folder) = (gpu_builder()?, tempfile::tempdir()?);
    let demo = folder.path().join("demo");
    fs::create_dir(&demo)?;
    symlink(asset("resnet18.safetensors")?.canonicalize()?, demo.join("resnet18.safetensors"))?;
    fs::copy(corpus("images/ilsvrc12_synset_words.txt")?, demo.join("imagenet-labels.txt"))?;
    fs::copy(corpus("images/scenes/coffee.png")?, demo.join("coffee.png"))?;
    let (json, _) = finish(
        example("segnet", folder.path())?.args(["demo/coffee.png", "out.jpg", "--json=-"]),
        0,
    );
    let largest = &json_lines(&json)[0]["classes"].as_array().unwrap()[..3].to_vec();
    assert!(largest.iter().any(|class| class["label"] == "espresso"), "{largest:?}");
    assert_eq!(Image::open(folder.path().join("out.jpg.mask.png"))?.size(), [600, 400]);
    Ok(())
}
