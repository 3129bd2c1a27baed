//! Ids that last.

use nvinfer::vision::{AsFrame, Detector, Frame, Image, Network, Object, Tracker};
use nvinfer_testkit::{Outcome, Stop, Trial, trials};

use crate::common::detection::planted;

pub fn trials() -> Vec<Trial> {
    trials![
        tracks_cross_and_last_through_a_gap,
        tracks_take_weak_boxes_but_do_not_start_from_them,
        tracks_last_while_only_a_leg_is_in_view,
        tracks_are_kept_for_each_source_apart,
    ]
}

fn at(x: f32, confidence: f32) -> Object {
    Object::new(0, confidence, [x, 0.0, x + 40.0, 100.0])
}

fn ids(tracker: &mut Tracker, objects: &[Object]) -> Vec<u64> {
    tracker
        .update(objects.to_vec(), |it| it.confidence > 0.5)
        .iter()
        .map(|it| it.track.unwrap())
        .collect()
}

fn tracks_cross_and_last_through_a_gap() -> Outcome {
    let mut tracker = Tracker::new().drop_frames(12);
    // They pass each other at frame 20. The second is hidden then, while it moves twice its width.
    for frame in 0..40 {
        let (first, second) = (at(8.0 * frame as f32, 0.9), at(320.0 - 8.0 * frame as f32, 0.8));
        match frame {
            15..25 => assert_eq!(ids(&mut tracker, &[first]), [1]),
            _ => assert_eq!(ids(&mut tracker, &[first, second]), [1, 2], "frame {frame}"),
        }
    }
    let mut tracker = Tracker::new().drop_frames(3);
    for (gap, expected) in [(0, &[1][..]), (3, &[1]), (4, &[]), (0, &[2])] {
        (0..gap).for_each(|_| assert!(ids(&mut tracker, &[]).is_empty()));
        assert_eq!(ids(&mut tracker, &[at(0.0, 0.9)]), expected);
    }
    Ok(())
}

fn tracks_take_weak_boxes_but_do_not_start_from_them() -> Outcome {
    let mut tracker = Tracker::new();
    assert_eq!(ids(&mut tracker, &[at(0.0, 0.9), at(200.0, 0.2)]), [1]);
    // A false box of one frame gets no id either.
    assert_eq!(ids(&mut tracker, &[at(2.0, 0.2), at(200.0, 0.2), at(400.0, 0.9)]), [1]);
    assert_eq!(ids(&mut tracker, &[at(200.0, 0.9), at(4.0, 0.9)]), [1]);
    assert_eq!(ids(&mut tracker, &[at(200.0, 0.9), at(6.0, 0.9)]), [2, 1]);
    // Any box that passes the user's threshold can start one.
    tracker.update(vec![at(600.0, 0.26)], |_| true);
    assert_eq!(tracker.update(vec![at(602.0, 0.26)], |_| true)[0].track, Some(3));
    Ok(())
}

fn tracks_last_while_only_a_leg_is_in_view() -> Outcome {
    let mut tracker = Tracker::new();
    for bounds in [
        [650., 70., 768., 380.],
        [673., 79., 768., 378.],
        [690., 250., 768., 372.],
        [700., 290., 768., 369.],
    ] {
        assert_eq!(ids(&mut tracker, &[Object::new(0, 0.55, bounds)]), [1]);
    }
    // After a frame with no box, the whole person steps back in.
    ids(&mut tracker, &[]);
    assert_eq!(ids(&mut tracker, &[Object::new(0, 0.55, [600., 60., 768., 380.])]), [1]);
    Ok(())
}

struct FromCamera(usize, Image);

impl AsFrame for FromCamera {
    fn as_frame(&self) -> Frame<'_> {
        self.1.as_frame()
    }

    fn source_index(&self) -> usize {
        self.0
    }
}

fn tracks_are_kept_for_each_source_apart() -> Outcome {
    let mut detector = Detector::new(Network::reference(&planted::yolo()))?;
    detector.set_tracking(Some(Tracker::new().drop_frames(0)))?;
    // The second camera's frames are larger, so its objects are elsewhere.
    let image = |camera: usize| {
        Image::new(
            planted::FRAME.map(|side| side * (1 + 4 * camera)),
            nvinfer::vision::PixelFormat::Grey,
        )
    };
    let mut seen = Vec::new();
    detector.detect_all(
        (0..4).map(|turn| image(turn % 2).map(|it| FromCamera(turn % 2, it))),
        |_, objects| {
            seen.extend(objects.iter().map(|it| (it.class, it.track.unwrap())));
            Ok::<_, Stop>(())
        },
    )?;
    assert_eq!(seen, [(1, 1), (2, 2)].repeat(4));
    Ok(())
}
