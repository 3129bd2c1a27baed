use std::{fs, io};

use nvinfer_model::{DataType, Error, GraphBuilder, Model, Tensor};
use nvinfer_testkit::{Outcome, Trial, corpus, run_python, trials};
use tempfile::TempDir;

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        real_files_come_back_byte_for_byte,
        every_field_and_future_ones_come_back,
        typed_fields_are_read,
        external_data_is_loaded_and_saved,
        external_data_must_be_whole_and_inside_the_folder,
        other_files_say_what_they_are,
        every_truncation_is_an_error,
        damaged_files_never_panic,
        a_failed_save_leaves_nothing,
        a_model_over_2_gib_streams_but_is_no_message,
    ]
}

fn written_by_onnx() -> Outcome<TempDir> {
    let folder = TempDir::new()?;
    run_python(&["numpy", "onnx"], include_str!("cases/files.py"), [folder.path()])?;
    Ok(folder)
}

fn real_files_come_back_byte_for_byte() -> Outcome {
    for name in ["deeplab_person", "prisma", "sinet_softmax"] {
        let path = corpus()?.join(format!("onnx/{name}.onnx"));
        let model = Model::onnx(&path)?;
        assert!(model.to_onnx_bytes()? == fs::read(&path)?, "{name}");
        assert_eq!(model.inputs().len(), 1, "{name} lists its weights as inputs");
    }
    Ok(())
}

fn every_field_and_future_ones_come_back() -> Outcome {
    let folder = written_by_onnx()?;
    let (path, copy) = (folder.path().join("everything.onnx"), folder.path().join("copy.onnx"));
    Model::onnx(&path)?.save(&copy)?;
    assert!(fs::read(copy)? == fs::read(path)?);
    Ok(())
}

fn typed_fields_are_read() -> Outcome {
    let folder = written_by_onnx()?;
    let model = Model::onnx(folder.path().join("typed.onnx"))?;
    assert_eq!(model.summary().weight_bytes, 2 * (4 + 8 + 2 + 1 + 2 + 4 + 8 + 8 + 1 + 1));
    assert!(model.uses(DataType::U16) && !model.uses(DataType::BF16));
    for (name, tensor) in on_reference(&model, &[])? {
        assert_eq!(tensor.to_f32()?, [0.0, if name == "negative!" { -1.0 } else { 1.0 }], "{name}");
    }
    Ok(())
}

fn external_data_is_loaded_and_saved() -> Outcome {
    let folder = written_by_onnx()?;
    let model = Model::onnx(folder.path().join("inner/external.onnx"))?;
    fs::remove_dir_all(folder.path().join("inner"))?;
    let copy = folder.path().join("copy.onnx");
    model.save(&copy)?;
    assert!(fs::metadata(&copy)?.len() < 1000 && folder.path().join("copy.onnx.data").is_file());
    assert!(Model::onnx(&copy)?.to_onnx_bytes()? == model.to_onnx_bytes()?);
    let inputs = [("x".to_owned(), Tensor::vector(vec![1.0_f32; 600]))];
    let expected =
        [("y".to_owned(), Tensor::vector((0..600).map(|i| 3.0 * i as f32 + 1.0).collect()))];
    compare(&on_reference(&model, &inputs)?, &expected, 0.0)?;
    compare(&on_onnxruntime(&model, &inputs)?, &expected, 0.0)
}

fn external_data_must_be_whole_and_inside_the_folder() -> Outcome {
    let folder = written_by_onnx()?;
    let inner = folder.path().join("inner");
    let (model, data) = (inner.join("external.onnx"), inner.join("weights.bin"));
    assert_error(Model::onnx(inner.join("parent.onnx")), "outside the model's folder");
    assert_error(Model::onnx(inner.join("absolute.onnx")), "outside the model's folder");
    assert_error(Model::from_onnx_bytes(fs::read(&model)?), "loaded from its path");
    fs::write(&data, [0; 100])?;
    assert_error(Model::onnx(&model), "too short: it has 100 bytes and needs 2400");
    fs::remove_file(&data)?;
    assert_error(Model::onnx(&model), "\"weights.bin\", which cannot be read");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../secret.bin", &data)?;
        assert_error(Model::onnx(&model), "outside the model's folder");
        // A download cache links both files into one store.
        fs::rename(&model, folder.path().join("blob"))?;
        std::os::unix::fs::symlink("../blob", &model)?;
        assert_eq!(Model::onnx(&model)?.summary().parameters, 1200);
    }
    Ok(())
}

fn other_files_say_what_they_are() -> Outcome {
    let files: [(&[u8], &str); 6] = [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "an HTML page"),
        (b"ftrt\0\0\0\0\xef\0\0\0", "a TensorRT plan"),
        (b"PK\x03\x04\0\0\x08\x08archive/data.pkl", "PyTorch checkpoint"),
        (b"name: \"net\"\nlayer { type: \"ReLU\" }", "a Caffe network"),
    ];
    for (bytes, words) in files {
        assert_error(Model::from_onnx_bytes(bytes), words);
    }
    assert_error(Model::onnx("no/such.onnx"), "cannot read no/such.onnx");
    Ok(())
}

fn every_truncation_is_an_error() -> Outcome {
    let bytes = small_network().to_onnx_bytes()?;
    for length in 0..bytes.len() {
        let result = Model::from_onnx_bytes(&bytes[..length]);
        assert_error(result, if length > 20 { "truncated" } else { "not an ONNX model" });
    }
    Ok(())
}

fn damaged_files_never_panic() -> Outcome {
    let lists = [include_str!("cases/batch.txt"), include_str!("cases/opset.txt")];
    let (_folder, cases) =
        make_cases(&lists.map(|list| &list[list.find("## ").unwrap()..]).concat())?;
    let (mut state, mut loaded) = (1_u64, 0);
    for case in cases {
        let original = fs::read(case.file("onnx"))?;
        for _ in 0..300 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let mut bytes = original.clone();
            let choices = [0, 1, 2, 7, 0x7f, 0xff, b'x', (state >> 16) as u8];
            bytes[(state >> 33) as usize % original.len()] = choices[(state >> 28) as usize % 8];
            let Ok(model) = Model::from_onnx_bytes(bytes) else { continue };
            loaded += 1;
            let _ = (
                model.summary(),
                model.clone().make_batch_dynamic(),
                model.clone().convert_to_fp16(),
            );
        }
    }
    assert!(loaded > 1000, "only {loaded} files reached the passes");
    Ok(())
}

fn a_failed_save_leaves_nothing() -> Outcome {
    let folder = TempDir::new()?;
    fs::create_dir(folder.path().join("taken"))?;
    assert_error(small_network().save(folder.path().join("taken")), "not a regular file");
    assert_error(small_network().save(folder.path().join("absent/m.onnx")), "cannot write");
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    Ok(())
}

fn a_model_over_2_gib_streams_but_is_no_message() -> Outcome {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // Every weight shares the same untouched pages.
    let (mut graph, block) = (GraphBuilder::new(), Tensor::vector(vec![0.0_f32; 1 << 24]));
    let weights: Vec<_> = (0..33).map(|_| graph.constant("w", block.clone())).collect();
    let sum = graph.op("Sum", weights);
    graph.output("sum", sum);
    let (model, mut counter) = (graph.finish()?, Counter(0));
    model.write_onnx(&mut counter)?;
    assert!(counter.0 > 33 << 26);
    let result = model.to_onnx_bytes().map(drop);
    assert!(matches!(result, Err(Error::TooLarge { bytes, .. }) if bytes == counter.0 as u64));
    Ok(())
}
