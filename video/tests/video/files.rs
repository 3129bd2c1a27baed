//! Video files, written and read back.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nvinfer::vision::{AsFrame, ColourSpace};
use nvinfer_testkit::{Outcome, Trial, trial, trials};
use nvinfer_video::{Codec, Flip, Sink, SinkOptions, Source, SourceOptions, VideoFrame};

use crate::{assert_colour, assert_error, gstreamer, plain};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        video_keeps_uneven_times_and_repeats,
        video_keeps_hd_colours,
        video_reads_odd_sizes_in_each_format,
        video_flips_and_resizes,
        video_that_is_damaged_is_refused,
        video_replaces_an_old_file_only_when_finished,
        video_options_are_honoured_or_refused,
    ];
    let kinds = [
        ("mp4", None),
        ("mp4", Some(Codec::H265)),
        ("mov", None),
        ("mkv", Some(Codec::Vp9)),
        ("webm", None),
        ("avi", Some(Codec::Mjpeg)),
        ("flv", None),
        ("ts", None),
    ];
    for (extension, codec) in kinds {
        let name = format!(
            "video_keeps_every_frame_{extension}{}",
            codec.map(|it| format!("_{it:?}")).unwrap_or_default()
        );
        trials.push(trial(name.to_lowercase(), move || round_trip(extension, codec)));
    }
    trials
}

const SIZE: [usize; 2] = [96, 64];

fn shade(index: usize) -> [u8; 3] {
    [20 + 10 * index as u8, 200 - 8 * index as u8, 90]
}

fn write(path: &Path, count: usize, options: &SinkOptions) -> Outcome<Sink> {
    gstreamer()?;
    let mut sink = Sink::open_with(path, options)?;
    sink.set_rate([10, 1])?;
    (0..count).try_for_each(|index| sink.write(plain(SIZE, shade(index))))?;
    Ok(sink)
}

fn read(address: impl AsRef<std::ffi::OsStr>, options: &SourceOptions) -> Outcome<Vec<VideoFrame>> {
    gstreamer()?;
    Ok(Source::open_all([address], options)?.collect::<Result<_, _>>()?)
}

fn round_trip(extension: &str, codec: Option<Codec>) -> Outcome {
    let folder = tempfile::tempdir()?;
    // It would break a pipeline that it was pasted into.
    let path = folder.path().join(format!("a \"b\" ! fakesink name=%d.{extension}"));
    write(&path, 20, &codec.into_iter().fold(SinkOptions::new(), SinkOptions::codec))?.finish()?;
    let source = Source::open(&path)?;
    assert!(!source.is_live());
    // A file waits for its reader.
    std::thread::sleep(Duration::from_millis(200));
    let frames = source.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(frames.len(), 20);
    for (index, frame) in frames.iter().enumerate() {
        let time = frame.time() - frames[0].time();
        assert_eq!(
            (frame.number(), time.as_millis(), frame.as_frame().size()),
            (index as u64, 100 * index as u128, SIZE)
        );
        assert_colour(frame, [0.5; 2], shade(index));
    }
    Ok(())
}

fn video_keeps_uneven_times_and_repeats() -> Outcome {
    let (folder, times) = (tempfile::tempdir()?, [0, 100, 500, 600, 1300]);
    let path = folder.path().join("uneven.mp4");
    let mut sink = write(&path, 0, &SinkOptions::new())?;
    for (index, time) in times.into_iter().enumerate() {
        // A frame of another size is fitted in.
        let size = SIZE.map(|side| side * (1 + index % 2));
        sink.write_at(plain(size, shade(index)), Duration::from_millis(7000 + time))?;
    }
    drop(sink);
    let frames = read(&path, &SourceOptions::new().repeats(1))?;
    assert_eq!(
        Vec::from_iter(frames[..5].iter().map(|frame| frame.time().as_millis() as u64)),
        times
    );
    assert!(
        frames.len() == 10
            && frames.is_sorted_by(|a, b| a.time() < b.time() && a.number() < b.number())
    );
    assert_colour(&frames[8], [0.1; 2], shade(3));
    Ok(())
}

fn video_keeps_hd_colours() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("hd.mp4");
    let mut sink = write(&path, 0, &SinkOptions::new())?;
    sink.write(plain([1281, 721], [200, 30, 30]))?;
    sink.finish()?;
    let frames = read(&path, &SourceOptions::new())?;
    assert_eq!(
        (frames[0].as_frame().size(), frames[0].as_frame().colours()),
        ([1280, 720], ColourSpace::Bt709)
    );
    assert_colour(&frames[0], [0.5; 2], [200, 30, 30]);
    Ok(())
}

fn video_reads_odd_sizes_in_each_format() -> Outcome {
    for format in [
        "NV12",
        "I420",
        "YUY2",
        "RGB",
        "BGRx",
        "Y444",
        "I420,colorimetry=1:4:0:0",
        "NV12,colorimetry=bt2020",
    ] {
        let source = "gst://videotestsrc num-buffers=2 pattern=solid-color foreground-color=0xffc81e1e ! video/x-raw,format=RGB,width=323,height=241";
        let frames = read(
            format!("{source} ! videoconvert ! video/x-raw,format={format}"),
            &SourceOptions::new(),
        )?;
        assert_eq!((frames.len(), frames[1].as_frame().size()), (2, [323, 241]), "{format}");
        // GStreamer gives the odd column of YUY2 no V.
        assert_colour(&frames[1], [if format == "YUY2" { 0.99 } else { 1.0 }, 1.0], [200, 30, 30]);
    }
    Ok(())
}

fn video_flips_and_resizes() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("corner.avi");
    // It is white along the left half of its top.
    let mut image = plain(SIZE, [0; 3]);
    image.bytes_mut().chunks_mut(3 * SIZE[0]).take(16).for_each(|row| row[..3 * 48].fill(255));
    let mut sink = write(&path, 0, &SinkOptions::new().codec(Codec::Mjpeg))?;
    sink.write(image)?;
    sink.finish()?;
    let places = [
        [0.4, 0.1],
        [0.1, 0.6],
        [0.6, 0.9],
        [0.9, 0.4],
        [0.6, 0.1],
        [0.9, 0.6],
        [0.4, 0.9],
        [0.1, 0.4],
    ];
    for ((_, flip), place) in Flip::NAMED.into_iter().zip(places) {
        let frames = read(&path, &SourceOptions::new().flip(flip).size([80, 80]))?;
        assert_eq!(frames[0].as_frame().size(), [80, 80]);
        assert_colour(&frames[0], place, [255; 3]);
    }
    // A phone that is held upright says so.
    let upright = "gst://videotestsrc num-buffers=1 ! taginject tags=image-orientation=rotate-90";
    assert_eq!(read(upright, &SourceOptions::new())?[0].as_frame().size(), [240, 320]);
    Ok(())
}

fn video_that_is_damaged_is_refused() -> Outcome {
    let folder = tempfile::tempdir()?;
    for name in ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"] {
        let path = folder.path().join(name);
        assert_error(Source::open(&path), &[name, "No such file"]);
        write(&path, 20, &SinkOptions::new())?.finish()?;
        let whole = fs::read(&path)?;
        for (bytes, words) in [
            (&whole[..whole.len() - 21], "cut short"),
            (&[], "empty"),
            (&[b'?'; 5000], "cannot read"),
        ] {
            fs::write(&path, bytes)?;
            assert_error(Source::open(&path), &[name, words]);
        }
    }
    // Matroska as a stream: a header, a segment and a cluster with no sizes, and a block of 100 bytes.
    let streamed =
        b"\x1a\x45\xdf\xa3\x80\x18\x53\x80\x67\xff\x1f\x43\xb6\x75\xff\xa3\xe4 and no more";
    fs::write(folder.path().join("a.mkv"), streamed)?;
    assert_error(Source::open(folder.path().join("a.mkv")), &["cut short", "117 bytes"]);
    assert_error(Source::open("gst://audiotestsrc num-buffers=1"), &["the pipeline"]);
    assert_error(Source::open("gst://nosuchsrc"), &["nosuchsrc", "apt install"]);
    Ok(())
}

fn video_replaces_an_old_file_only_when_finished() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, options) = (folder.path().join("out.mp4"), SinkOptions::new());
    write(&path, 0, &options)?.finish()?;
    write(&path, 3, &options)?.discard();
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    fs::write(&path, "old")?;
    write(&path, 3, &options)?.discard();
    let sink = write(&path, 3, &options)?;
    assert_eq!(fs::read(&path)?, b"old");
    sink.finish()?;
    assert_eq!((Source::open(&path)?.frame_count(), fs::read_dir(&folder)?.count()), (Some(3), 1));
    Ok(())
}

fn video_options_are_honoured_or_refused() -> Outcome {
    gstreamer()?;
    assert_error(Source::open_all(["test://"], &SourceOptions::new().repeats(1)), &["only a file"]);
    assert_error(Source::open("rtp://127.0.0.1:9"), &["codec"]);
    assert_error(Source::open("webrtc://@:8554/x"), &["webrtc:// is not supported"]);
    assert_error(Source::open("csi://x"), &["csi://N"]);
    assert_error(Source::open("test://nothing"), &["ball"]);
    assert_error(Sink::open("out.gif"), &[".mp4"]);
    assert_error(Sink::open("/no/such/folder/out.mp4"), &["not found"]);
    assert_error(
        Sink::open_with("out.webm", &SinkOptions::new().codec(Codec::H264)),
        &["not H264"],
    );
    Ok(())
}
