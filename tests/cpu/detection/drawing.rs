//! What an overlay draws.

use nvinfer::vision::{
    Detector, Image, Keypoint, Mark, Network, Object, Overlay, Palette, PixelFormat, Skeleton,
};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::common::detection::planted::{self, BOX, FRAME, frame};

pub fn trials() -> Vec<Trial> {
    trials![overlay_draws_each_mark_in_its_place, overlay_in_nv12_keeps_the_colours]
}

fn overlay_draws_each_mark_in_its_place() -> Outcome {
    let mut object =
        Detector::new(Network::reference(&planted::yolo_seg()))?.detect(frame())?.remove(0);
    assert_eq!(object.bounds, BOX);
    object.keypoints = [(80.0, 1.0), (120.0, 1.0), (100.0, 0.1)]
        .map(|(x, confidence)| Keypoint { x, y: 55.0, confidence })
        .into();
    let mut overlay = Overlay::new(None)?;
    overlay.set_palette(Palette::new([[200, 100, 0, 255]]).alpha(51));
    overlay.set_skeleton(Skeleton::new(3, [[0, 1]])?);
    let (solid, clear, black) = ([200, 100, 0], [40, 20, 0], [0; 3]);
    for (mark, expected) in [
        (Mark::Fill, [([20, 10], clear), ([59, 49], clear), ([60, 49], black)]),
        (Mark::Outline, [([21, 30], solid), ([59, 49], solid), ([22, 30], black)]),
        (Mark::Mask, [([20, 10], clear), ([39, 49], clear), ([40, 30], black)]),
        (Mark::Links, [([100, 55], solid), ([80, 54], solid), ([100, 58], black)]),
        (Mark::Keypoints, [([82, 56], solid), ([120, 55], solid), ([100, 55], black)]),
        (Mark::Label, [([20, 0], solid), ([60, 0], solid), ([19, 0], black)]),
    ] {
        overlay.set_marks(&[mark]);
        let picture = overlay.draw(frame(), &[object.clone()])?.bytes().unwrap();
        for ([x, y], colour) in expected {
            assert_eq!(picture.as_chunks().0[y * FRAME[0] + x], colour, "{mark:?} at {x}, {y}");
        }
        assert_eq!(picture.iter().any(|&byte| byte > 230), mark == Mark::Label);
    }
    let wild = Object::new(9, f32::NAN, [f32::NAN, -1e30, f32::INFINITY, 5.0]);
    assert_eq!(Overlay::new(None)?.draw(frame(), &[wild])?.size(), FRAME);
    Ok(())
}

fn overlay_in_nv12_keeps_the_colours() -> Outcome {
    let mut overlay = Overlay::new(None)?;
    overlay.set_format(PixelFormat::Nv12)?;
    for height in [5, 721] {
        let mut image = Image::new([3, height], PixelFormat::Rgb)?;
        image.bytes_mut().as_chunks_mut().0.fill([200, 30, 30]);
        let picture = overlay.draw(&image, &[])?;
        assert_eq!((picture.size(), picture.format()), ([2, height - 1], PixelFormat::Nv12));
        assert!(
            picture.to_rgb()?.bytes().iter().zip(image.bytes()).all(|(a, b)| a.abs_diff(*b) <= 1)
        );
    }
    Ok(())
}
