//! Other people's files, and what BVLC Caffe computes from them.

use std::fs;
use std::path::PathBuf;

use nvinfer_model::{Error, FileKind, ImportError, Model, Reference, Tensor, caffe, npy};
use nvinfer_testkit::{Outcome, Trial, corpus, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        matches_caffe_on_the_reference,
        matches_caffe_in_onnxruntime,
        either_syntax_takes_weights_in_the_other,
        deploy_files_have_caffes_shapes,
        the_batch_can_become_dynamic,
        enet_names_what_it_lacks,
        a_training_file_works_once_given_an_input,
        random_weights_keep_activations_near_one,
        the_bilinear_filler_is_caffes,
        a_mean_image_loads,
        each_file_is_recognised_even_when_truncated,
    ]
}

pub fn files(folders: &[&str], extension: &str) -> Outcome<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(corpus()?.join(folder))? {
            files.extend(
                Some(entry?.path()).filter(|path| path.extension() == Some(extension.as_ref())),
            );
        }
    }
    assert!(!files.is_empty(), "no .{extension} in {folders:?}");
    files.sort();
    Ok(files)
}

fn deploy(name: &str) -> Outcome<PathBuf> {
    Ok(corpus()?.join(format!("caffe/deploy/{name}.prototxt")))
}

fn cases() -> Outcome<Vec<Case>> {
    let case = |path: PathBuf| {
        let model =
            Model::caffe(path.with_extension("prototxt"), path.with_extension("caffemodel"))?;
        let name = path.file_stem().unwrap().to_string_lossy();
        Ok(Case::new(&name, model, &npy::read_npz(&path)?, ""))
    };
    files(&["caffe/layers", "caffe/trained"], "npz")?.into_iter().map(case).collect()
}

fn matches_caffe_on_the_reference() -> Outcome {
    check_on_reference(&cases()?)
}

fn matches_caffe_in_onnxruntime() -> Outcome {
    check_in_onnxruntime(&cases()?)
}

fn either_syntax_takes_weights_in_the_other() -> Outcome {
    let folder = corpus()?.join("caffe/trained");
    let case = |(text, weights): (&str, &str)| {
        let weights = folder.join(format!("{weights}.caffemodel"));
        let model = Model::caffe(folder.join(format!("{text}.prototxt")), &weights)?;
        Ok(Case::new(text, model, &npy::read_npz(weights.with_extension("npz"))?, ""))
    };
    let pairs = [("lenet", "lenet_v1"), ("lenet_v1", "lenet")];
    check_on_reference(&pairs.into_iter().map(case).collect::<Outcome<Vec<_>>>()?)
}

fn deploy_files_have_caffes_shapes() -> Outcome {
    let listed = fs::read_to_string(corpus()?.join("caffe/deploy/shapes.tsv"))?;
    // BVLC Caffe cannot load these. Their shapes follow from their last layers.
    let forks = "densenet121.prototxt fc6 1x1000x1x1
        jsegnet21v2.prototxt argMaxOut 1x1x512x1024
        mobilenet_ssd.prototxt detection_out 1x1x100x7
        shufflenet_v2.prototxt fc1000 1x1000x1x1";
    for line in listed.lines().skip(1).chain(forks.lines()) {
        let [file, output, shape] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let model = Model::open_with(corpus()?.join("caffe/deploy").join(file), &random())?;
        assert_eq!(output_names(&model), [output], "{file}");
        let shape = shape.split('x').map(|dim| dim.parse().unwrap()).collect();
        assert_eq!(model.outputs()[0].fixed_shape(), Some(shape), "{file}");
    }
    let pose =
        Model::open_with(deploy("openpose_coco")?, &random().input("image", [1, 3, 368, 656]))?;
    assert_eq!(pose.outputs()[0].fixed_shape(), Some(vec![1, 57, 46, 82]));
    Ok(())
}

fn the_batch_can_become_dynamic() -> Outcome {
    for name in ["densenet121", "googlenet", "jsegnet21v2", "mobilenet_v2", "shufflenet_v2"] {
        Model::open_with(deploy(name)?, &random())?.make_batch_dynamic()?;
    }
    let twice = |(name, x): &(String, Tensor)| {
        let shape = [&[2 * x.shape()[0]], &x.shape()[1..]].concat();
        (name.clone(), Tensor::new(shape, x.to_f32().unwrap().repeat(2)).unwrap())
    };
    for Case { name, mut model, inputs, expected } in cases()? {
        model.make_batch_dynamic().expect(&name);
        let (input, x) = twice(&inputs[0]);
        for (output, y) in Reference::new(&model)?.run([(input.as_str(), &x)])? {
            let expected = expected.iter().find(|(key, _)| *key == output).unwrap();
            assert_close(&name, &y, &twice(expected).1);
        }
    }
    Ok(())
}

fn enet_names_what_it_lacks() -> Outcome {
    let error = Model::open_with(deploy("enet")?, &random()).unwrap_err();
    let Error::Import(ImportError::Unsupported { layers, .. }) = &error else { panic!("{error}") };
    let kinds: Vec<_> = layers.iter().map(|(_, kind)| kind.as_str()).collect();
    assert_eq!(kinds.iter().filter(|&&kind| kind == "BN").count(), 3);
    assert_eq!(kinds.iter().filter(|&&kind| kind == "Upsample").count(), 2);
    assert!(error.to_string().contains("type \"BN\" (\"bn0_1\", "), "{error}");
    Ok(())
}

fn a_training_file_works_once_given_an_input() -> Outcome {
    let file = deploy("fcn_alexnet_train_val")?;
    let error = Model::open_with(&file, &random()).unwrap_err().to_string();
    assert!(error.contains("--input data:"), "{error}");
    let model = Model::open_with(&file, &random().input("data", [1, 3, 500, 356]))?;
    assert_eq!((model.inputs().len(), output_names(&model)), (1, vec!["score".to_owned()]));
    assert_eq!(model.outputs()[0].fixed_shape(), Some(vec![1, 21, 500, 356]));
    Ok(())
}

fn random_weights_keep_activations_near_one() -> Outcome {
    let networks = [
        ("resnet50", "fc1000", 224),
        ("googlenet", "loss3/classifier", 224),
        ("mobilenet_v2", "fc7", 128),
        ("shufflenet_v2", "fc1000", 128),
    ];
    for (name, logits, size) in networks {
        let shape = [1, 3, size, size];
        let model = Model::open_with(deploy(name)?, &random().input("data", shape).output(logits))?;
        let values = run(&model, &noise(&shape, 1))?.to_f32()?;
        let size = (values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32).sqrt();
        assert!((0.1..10.0).contains(&size), "{name}: the root mean square is {size}");
    }
    Ok(())
}

fn the_bilinear_filler_is_caffes() -> Outcome {
    let path = corpus()?.join("caffe/layers/deconv_bilinear_crop.prototxt");
    // Under another name, the layer finds no weights in the file.
    let text = fs::read_to_string(&path)?.replace("name: \"up\"", "name: \"renamed\"");
    assert!(text.contains("renamed"));
    let model =
        Model::from_bytes(text, &with_weights(fs::read(path.with_extension("caffemodel"))?))?;
    check_on_reference(&[Case::new("up", model, &npy::read_npz(path.with_extension("npz"))?, "")])
}

fn a_mean_image_loads() -> Outcome {
    let mean = caffe::read_binaryproto(corpus()?.join("caffe/age_gender_mean.binaryproto"))?;
    assert_eq!(mean.shape(), [1, 3, 256, 256]);
    assert_eq!(mean.as_slice::<f32>()?[0].to_bits(), 0x42b2_fd17);
    Ok(())
}

fn each_file_is_recognised_even_when_truncated() -> Outcome {
    let caffe = ["caffe/layers", "caffe/trained"];
    let kinds = [
        (
            files(&["caffe/layers", "caffe/trained", "caffe/deploy"], "prototxt")?,
            FileKind::Prototxt,
        ),
        (files(&caffe, "caffemodel")?, FileKind::Caffemodel),
        (files(&caffe, "npz")?, FileKind::Archive),
        (files(&["caffe"], "binaryproto")?, FileKind::Binaryproto),
        (files(&["uff"], "uff")?, FileKind::Uff),
        (files(&["uff"], "pbtxt")?, FileKind::UffText),
        (files(&["onnx"], "onnx")?, FileKind::Onnx),
        (files(&["images/scenes"], "png")?, FileKind::Unknown),
    ];
    for (files, kind) in kinds {
        for path in files {
            let bytes = fs::read(&path)?;
            assert_eq!(FileKind::of(&bytes), kind, "{path:?}");
            assert_eq!(FileKind::of(&bytes[..bytes.len() / 2]), kind, "half of {path:?}");
        }
    }
    Ok(())
}
