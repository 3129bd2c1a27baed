//! Sources and sinks, through the machine's GStreamer.

mod files;
mod live;
mod mix;

use nvinfer::vision::{AsFrame, Image, PixelFormat};
use nvinfer_testkit::{Outcome, skip};
use nvinfer_video::{Error, Sink};

fn gstreamer() -> Outcome {
    match Sink::open("rtp://127.0.0.1:9") {
        Err(Error::NoGStreamer { .. }) => skip("GStreamer"),
        opened => Ok(opened.map(drop)?),
    }
}

fn plain(size: [usize; 2], colour: [u8; 3]) -> Image {
    let mut image = Image::new(size, PixelFormat::Rgb).unwrap();
    image.bytes_mut().as_chunks_mut().0.fill(colour);
    image
}

/// Asserts the colour at these shares of the frame's width and height, as nearly as a codec keeps it.
#[track_caller]
fn assert_colour(frame: impl AsFrame, [across, down]: [f32; 2], expected: [u8; 3]) {
    let frame = frame.as_frame();
    let [x, y] = [across * frame.size()[0] as f32, down * frame.size()[1] as f32];
    let pixel = frame.crop([x, y, x, y]).unwrap().to_rgb().unwrap();
    let found = pixel.bytes().last_chunk::<3>().unwrap();
    assert!(
        found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 6),
        "{found:?} is not {expected:?}"
    );
}

#[track_caller]
fn assert_error<T>(result: nvinfer_video::Result<T>, words: &[&str]) -> String {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} not in: {error}");
    format!("{error} {error:?}")
}

fn main() {
    nvinfer_testkit::rtsp::serve_if_asked();
    nvinfer_testkit::run(
        [files::trials(), live::trials(), mix::trials()].into_iter().flatten().collect(),
    )
}
