//! Sources that give frames in real time, all on loopback.

use std::net::{TcpListener, UdpSocket};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use nvinfer::vision::AsFrame;
use nvinfer_testkit::rtsp::{Camera, PASSWORD};
use nvinfer_testkit::{Outcome, Trial, trials};
use nvinfer_video::{Codec, Sink, SinkOptions, Source, SourceOptions};

use crate::{assert_colour, assert_error, gstreamer, plain};

pub fn trials() -> Vec<Trial> {
    trials![
        live_keeps_the_newest_frame_and_counts_the_rest,
        live_rtsp_resumes_after_a_restart_and_hides_its_password,
        live_sources_do_not_wait_for_a_dead_one,
        live_rtp_goes_out_and_comes_in,
    ]
}

const RED: [u8; 3] = [255, 0, 0];

/// Stops `source` after a long while, so that a test fails and does not hang.
fn with_deadline(source: Source) -> Source {
    let control = source.control();
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(120));
        control.stop();
    });
    source
}

fn live_keeps_the_newest_frame_and_counts_the_rest() -> Outcome {
    gstreamer()?;
    let mut source = with_deadline(Source::open_all(
        ["test://red"],
        &SourceOptions::new().size([64, 48]).rate(50),
    )?);
    let (control, first) = (source.control(), source.next().unwrap()?);
    while control.dropped()[0] < 5 && !control.is_stopped() {
        thread::sleep(Duration::from_millis(10));
    }
    let next = source.next().unwrap()?;
    assert!(source.is_live() && next.number() > first.number() + 5);
    assert!(control.dropped()[0] >= next.number() - first.number() - 1);
    assert_eq!(
        (next.time() - first.time()).as_millis(),
        u128::from(20 * (next.number() - first.number()))
    );
    assert_colour(&next, [0.5; 2], RED);
    control.stop();
    assert!(source.next().is_none());
    Ok(())
}

static LOG: Mutex<String> = Mutex::new(String::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        *LOG.lock().unwrap() += &format!("{}\n", record.args());
    }

    fn flush(&self) {}
}

fn live_rtsp_resumes_after_a_restart_and_hides_its_password() -> Outcome {
    gstreamer()?;
    log::set_logger(&Logger).map(|()| log::set_max_level(log::LevelFilter::Trace)).unwrap();
    let camera = Camera::start(0)?;
    let (port, url) = (camera.port, camera.url(PASSWORD));
    let refused =
        assert_error(Source::open(camera.url("s3cr3t")), &["rtsp://***@127.0.0.1", "Unauthorized"]);
    let mut source = with_deadline(Source::open(&url)?);
    let before = source.nth(2).unwrap()?;
    assert_colour(&before, [0.5; 2], RED);

    drop(camera);
    let has = |words: &str| {
        let address = format!("127.0.0.1:{port}/1");
        LOG.lock().unwrap().lines().any(|line| line.contains(&address) && line.contains(words))
    };
    let gone = assert_error(Source::open(&url), &["connect"]);
    while !has("reconnecting") && !source.control().is_stopped() {
        thread::sleep(Duration::from_millis(10));
    }
    let _camera = Camera::start(port)?;
    // One frame from before may still wait.
    let after = source.nth(3).expect("frames resume")?;
    assert!(has(" is back") && after.time() > before.time() && after.number() > before.number());
    assert_colour(&after, [0.5; 2], RED);
    let said = format!("{refused} {gone} {source:?} {after:?} {}", LOG.lock().unwrap());
    assert!(!said.contains("s3cr"), "{said}");
    Ok(())
}

fn live_sources_do_not_wait_for_a_dead_one() -> Outcome {
    gstreamer()?;
    // It takes connections, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let addresses = [
        &format!("rtsp://{}/1", silent.local_addr()?),
        "test://",
        "gst://videotestsrc num-buffers=30",
    ];
    let mut source =
        with_deadline(Source::open_all(addresses, &SourceOptions::new().size([64, 48]))?);
    let mut counts = [0; 3];
    while counts[1] < 5 || counts[2] < 30 {
        counts[source.next().unwrap()?.source_index()] += 1;
    }
    assert_eq!((counts[0], counts[2], source.control().dropped()[2]), (0, 30, 0));
    Ok(())
}

fn live_rtp_goes_out_and_comes_in() -> Outcome {
    gstreamer()?;
    for codec in [Codec::H264, Codec::Mjpeg] {
        let address = format!("rtp://{}", UdpSocket::bind("127.0.0.1:0")?.local_addr()?);
        let mut source =
            with_deadline(Source::open_all([&address], &SourceOptions::new().codec(codec))?);
        let (mut sink, control) = (
            Sink::open_with(&address, &SinkOptions::new().codec(codec).paced(true))?,
            source.control(),
        );
        let sender = thread::spawn(move || {
            while !control.is_stopped() {
                sink.write(plain([96, 64], [30, 30, 200]))?;
            }
            sink.finish()
        });
        assert_colour(source.nth(3).expect("frames come")?, [0.5; 2], [30, 30, 200]);
        drop(source);
        sender.join().unwrap()?;
    }
    Ok(())
}
