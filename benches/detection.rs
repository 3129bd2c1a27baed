//! YOLOv8n in FP16 on 1080p frames: one frame's time against the engine's own and against the usual
//! Python program, which is `detection.py`, and 16 sources against upload and engine alone.

mod common;

use std::sync::Arc;
use std::time::Instant;
use std::{fs, iter};

use nvinfer::cudarc::driver::{CudaContext, DevicePtr, result};
use nvinfer::vision::{
    AsFrame, ChannelOrder, Detector, Frame, Image, Overlay, PixelFormat, Preprocess, Tracker,
};
use nvinfer::{DataType, Device, Engine, Event, Model, Precision, TensorInfo, TensorRt};
use nvinfer_testkit::memory::{Heap, resident};
use nvinfer_testkit::{Outcome, Stop, corpus, run_python};
use nvinfer_video::{Keep, Mix};

const FULL_HD: [usize; 2] = [1920, 1080];
const SOURCES: usize = 16;
/// The frames of one timed stream, and of the one that memory is watched over.
const STREAM: usize = 250 * SOURCES;
const SOAK: usize = 100_000;

/// A street with 9 objects, in BGR.
fn photo() -> Outcome<Image> {
    let photo = Image::open(corpus()?.join("images/coco/000000303818.jpg"))?;
    let shape = [1, FULL_HD[1], FULL_HD[0], 3].map(Into::into);
    let info = TensorInfo::new("frame", DataType::F32, Some(shape.into()));
    let values = Preprocess::new().order(ChannelOrder::Bgr).apply([photo], &info)?.to_f32()?;
    let mut image = Image::new(FULL_HD, PixelFormat::Bgr)?;
    image.bytes_mut().iter_mut().zip(values).for_each(|(byte, value)| *byte = value as u8);
    Ok(image)
}

/// A copy in ordinary memory, or in the pinned memory of `device`.
fn copy(frame: Frame, device: Option<Device>) -> Outcome<Image> {
    let mut image = match device {
        Some(device) => Image::pinned(device, frame.size(), frame.format())?,
        None => Image::new(frame.size(), frame.format())?,
    };
    image.bytes_mut().copy_from_slice(frame.bytes().expect("it is on the host"));
    Ok(image.in_colours(frame.colours()))
}

fn build(trt: TensorRt, batch: usize) -> Outcome<nvinfer::Plan> {
    let builder =
        common::sharing_timings(trt, "yolov8n").precision(Precision::Fp16).max_batch_size(batch);
    Ok(builder.build_plan(&Model::onnx(corpus()?.join("detection/yolov8n.onnx"))?)?)
}

/// Gives the GPU's microseconds for each of so many runs, one after another with no copies.
fn engine_alone(engine: &Engine) -> Outcome<impl FnMut(usize) -> f64> {
    let (mut context, mut bindings) = (engine.context()?, engine.bindings()?);
    ["images", "output0"].into_iter().try_for_each(|name| bindings.keep_on_device(name))?;
    let (start, end) = (Event::timed(engine.device())?, Event::timed(engine.device())?);
    Ok(move |runs| {
        start.record(context.stream()).unwrap();
        (0..runs).for_each(|_| context.enqueue(&mut bindings).unwrap());
        end.record(context.stream()).and_then(|()| end.synchronize()).unwrap();
        end.since(&start).unwrap().as_secs_f64() * 1e6 / runs as f64
    })
}

fn latency(trt: TensorRt, device: Device) -> Outcome {
    let (folder, photo, plan) = (tempfile::tempdir()?, photo()?, build(trt, 1)?);
    plan.save(folder.path().join("plan"))?;
    fs::write(folder.path().join("frame"), photo.bytes())?;
    let arguments = [trt.path(), &folder.path().join("plan"), &folder.path().join("frame")];
    let python =
        match run_python(&["cv2", "torch", "torchvision"], include_str!("detection.py"), arguments)
        {
            Err(Stop::Skip(needs)) => {
                println!("  the Python program is skipped, since it needs {needs}");
                Vec::new()
            }
            printed => {
                printed?.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?
            }
        };

    let engine = trt.load_engine(&plan)?;
    let (mut alone, mut detector) = (engine_alone(&engine)?, Detector::new(&engine)?);
    for (memory, pinned) in [("pinned", Some(device)), ("ordinary", None)] {
        let frames = iter::repeat_with(|| copy(photo.as_frame(), pinned))
            .take(16)
            .collect::<Outcome<Vec<_>>>()?;
        let (mut frames, mut boxes, mut times) = (frames.iter().cycle(), 0, Vec::new());
        let mut ours = || boxes = detector.detect(frames.next().unwrap()).unwrap().len();
        let [_, ours] = common::race(5, 100, [&mut || times.push(alone(10)), &mut ours]);
        let engine = common::median(times);
        println!("  {memory} memory: {ours:.0} us for {boxes} boxes; engine alone {engine:.0} us");
        println!("    over the engine: {}", common::verdict(ours / engine, 1.6));
        for (kind, &[theirs, boxes]) in ["usual", "tuned"].iter().zip(python.as_chunks().0) {
            let ratio = common::at_least(theirs / ours, 8.0);
            println!("    {kind} Python {theirs:.0} us for {boxes} boxes; times as fast: {ratio}");
        }
    }
    let (frame, mut overlay) = (copy(photo.as_frame(), Some(device))?, detector.overlay()?);
    detector.profile(&frame, |_, _| {})?;
    detector.profile(&frame, |name, time| {
        if name.starts_with('[') {
            println!("    {name} {time:.0?}");
        }
    })?;
    let objects = detector.detect(&frame)?;
    overlay.set_format(PixelFormat::Nv12)?;
    let [drawing] = common::race(3, 50, [&mut || _ = overlay.draw(&frame, &objects).unwrap()]);
    println!("  drawing them, to NV12 on the host: {drawing:.0} us");
    Ok(())
}

struct Decoded(usize, Arc<Image>);

impl AsFrame for Decoded {
    fn as_frame(&self) -> Frame<'_> {
        self.1.as_frame()
    }

    fn source_index(&self) -> usize {
        self.0
    }
}

/// Works through `count` frames of all the sources, and gives their number in a second.
fn stream(
    detector: &mut Detector,
    frames: &[Arc<Image>],
    count: usize,
    mut each: impl FnMut(),
) -> f64 {
    let (mut sources, start) = (Mix::new(), Instant::now());
    for (index, frame) in frames.iter().cloned().enumerate() {
        sources.add(
            iter::repeat_with(move || Decoded(index, frame.clone())).take(count / SOURCES),
            Keep::Every,
        );
    }
    let answered = detector.detect_all(sources, |_, objects| {
        assert!(objects.len() > 5);
        each();
        Ok::<_, Stop>(())
    });
    answered.map(|()| count as f64 / start.elapsed().as_secs_f64()).unwrap()
}

fn sources(trt: TensorRt, device: Device) -> Outcome {
    let (engine, mut converter) = (trt.load_engine(&build(trt, SOURCES)?)?, Overlay::new(None)?);
    converter.set_format(PixelFormat::Nv12)?;
    let decoded = converter.draw(photo()?, &[])?;
    let copies = |pinned| {
        iter::repeat_with(|| copy(decoded, pinned).map(Arc::new))
            .take(SOURCES)
            .collect::<Outcome<Vec<_>>>()
    };
    let (pinned, ordinary) = (copies(Some(device))?, copies(None)?);

    let cuda = CudaContext::new(device.ordinal())?.new_stream()?;
    let target = cuda.alloc_zeros::<u8>(pinned[0].bytes().len())?;
    let upload = || {
        let (start, address) = (Instant::now(), target.device_ptr(&cuda).0);
        for frame in pinned.iter().cycle().take(STREAM / 4) {
            // SAFETY: the target is as long as a frame, and the stream is waited for.
            unsafe { result::memcpy_htod_async(address, frame.bytes(), cuda.cu_stream()).unwrap() };
        }
        cuda.synchronize().map(|()| (STREAM / 4) as f64 / start.elapsed().as_secs_f64()).unwrap()
    };
    let (mut alone, mut detector) = (engine_alone(&engine)?, Detector::new(&engine)?);
    for (name, frames, tracks) in [
        ("pinned", &pinned, false),
        ("ordinary", &ordinary, false),
        ("pinned, tracked", &pinned, true),
    ] {
        detector.set_tracking(tracks.then(Tracker::new))?;
        let mut round = || {
            [
                upload(),
                1e6 * SOURCES as f64 / alone(100),
                stream(&mut detector, frames, STREAM, || {}),
            ]
        };
        let rounds = [(); 4].map(|()| round());
        let [upload, engine, ours] =
            [0, 1, 2].map(|at| common::median(rounds[1..].iter().map(|it| it[at]).collect()));
        println!(
            "  {name}: {ours:.0} frames/s; pinned upload alone {upload:.0}; engine alone {engine:.0}"
        );
        println!("    share of the slower: {}", common::at_least(ours / upload.min(engine), 0.9));
    }

    let memory = || (Heap::now(), resident().unwrap(), result::mem_get_info().unwrap().0 as i64);
    let (mut count, mut marks) = (0, Vec::with_capacity(2));
    stream(&mut detector, &pinned, SOAK + 2 * STREAM, || {
        marks.extend([STREAM, STREAM + SOAK].contains(&count).then(memory));
        count += 1;
    });
    let [first, last] = marks[..] else { unreachable!() };
    let [heap, resident, gpu] =
        [last.0.since(first.0), last.1 - first.1, first.2 - last.2].map(|bytes| bytes >> 10);
    println!(
        "  over {SOAK} tracked frames, growth in KiB: heap {heap}, resident {resident}, GPU {gpu}"
    );
    Ok(())
}

fn main() {
    let Some((trt, device)) = common::machine() else { return };
    common::part("latency: one frame to its boxes", || latency(trt, device));
    common::part("sources: 16 of NV12, in one batch", || sources(trt, device));
}
