//! `trt demo`, with a mirror of Hugging Face that the test itself serves.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use nvinfer_testkit::{Outcome, Trial, asset, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![
        demo_finds_the_cat_and_a_second_run_needs_no_network,
        a_bad_download_is_not_kept_and_a_damaged_file_is_fetched_again,
        a_bad_photo_is_refused_before_any_download,
    ]
}

const WEIGHTS: &str = "/timm/resnet18.a1_in1k/resolve/main/model.safetensors";
const CONFIG: &str = "/microsoft/resnet-50/resolve/main/config.json";

/// Serves `files`, and 404 for the rest. Gives its address, and each path that is asked for.
fn mirror(files: Vec<(&'static str, Vec<u8>)>) -> Outcome<(String, Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, (sender, requests)) = (listener.local_addr()?, channel());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let _ = sender.send(path.to_owned());
            let (status, body) = match files.iter().find(|(name, _)| *name == path) {
                Some((_, body)) => ("200 OK", &body[..]),
                None => ("404 Not Found", &[][..]),
            };
            let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body));
        }
    });
    Ok((format!("http://{address}/"), requests))
}

/// A mirror with the real files. The photo, which would come through pip, is put in place.
fn true_mirror(folder: &Folder) -> Outcome<(String, Receiver<String>)> {
    fs::create_dir_all(folder.path("home/demo"))?;
    folder.link("home/demo/chelsea.png", fs::canonicalize(asset("chelsea.png")?)?)?;
    mirror(vec![
        (WEIGHTS, fs::read(asset("resnet18.safetensors")?)?),
        (CONFIG, fs::read(asset("imagenet-config.json")?)?),
    ])
}

fn demo_finds_the_cat_and_a_second_run_needs_no_network() -> Outcome {
    let folder = Folder::building()?;
    let (endpoint, requests) = true_mirror(&folder)?;
    let (first, second): (&[&str], &[&str]) = match gpu() {
        Ok(_) => {
            (&["replayed as a CUDA graph", "Layer profile", "each timed apart"], &["Layer profile"])
        }
        Err(_) => (&["built in", "no engine ran", "CPU reference"], &["from the cache"]),
    };
    for (words, downloads) in [(first, &[WEIGHTS, CONFIG][..]), (second, &[])] {
        let ran = folder.trt_with("demo", "HF_ENDPOINT", &endpoint).prints(words);
        println!("{}", ran.stdout);
        let answers: Vec<_> = ran
            .stdout
            .lines()
            .take_while(|line| !line.contains("Layer profile"))
            .filter(|line| line.contains("%  "))
            .collect();
        assert_eq!(answers.len(), 5);
        assert!(answers[0].ends_with("Egyptian cat") && answers[1].ends_with("tabby cat"));
        assert_eq!(requests.try_iter().collect::<Vec<_>>(), downloads);
    }
    Ok(())
}

fn a_bad_download_is_not_kept_and_a_damaged_file_is_fetched_again() -> Outcome {
    let folder = Folder::new()?;
    let download = |endpoint| folder.trt_with("demo --download-only", "HF_ENDPOINT", endpoint);
    let weights = folder.path("home/demo/resnet18.safetensors");
    download(mirror(vec![])?.0).fails(1, &["cannot download", "404", "HF_ENDPOINT"]);
    download(mirror(vec![(WEIGHTS, b"<html>".to_vec())])?.0).fails(1, &["SHA-256"]);
    assert!(!weights.exists() && !folder.path("home/demo.partial").exists());

    let (endpoint, _) = true_mirror(&folder)?;
    fs::write(&weights, "cut short")?;
    download(endpoint).notes(&["is damaged"]).prints(&["home/demo"]);
    assert!(fs::read(weights)? == fs::read(asset("resnet18.safetensors")?)?);
    let labels = fs::read_to_string(folder.path("home/demo/imagenet-labels.txt"))?;
    let labels: Vec<_> = labels.lines().collect();
    assert_eq!((labels.len(), labels[0], labels[282]), (1000, "tench, Tinca tinca", "tiger cat"));
    Ok(())
}

fn a_bad_photo_is_refused_before_any_download() -> Outcome {
    let folder = Folder::new()?;
    fs::write(folder.path("cut.png"), b"\x89PNG\r\n\x1a\n\0\0")?;
    for photo in ["absent.jpg", "relu.onnx", "cut.png"] {
        folder.refuses(&format!("demo {photo}"), 1, &[photo]);
    }
    Ok(())
}
