//! Several streams as one, with no GStreamer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use nvinfer_testkit::{Outcome, Trial, trials};
use nvinfer_video::{Keep, Mix};

pub fn trials() -> Vec<Trial> {
    trials![mix_gives_every_item_in_order_beside_a_silent_stream, mix_passes_on_a_panic]
}

fn mix_gives_every_item_in_order_beside_a_silent_stream() -> Outcome {
    let (mut mix, (camera, silent)) = (Mix::new(), mpsc::channel());
    mix.add(silent, Keep::Newest);
    (1..4).for_each(|stream| mix.add((0..200).map(move |index| (stream, index)), Keep::Every));
    let mut next = [0; 4];
    for (stream, index) in mix.by_ref().take(600) {
        assert_eq!(index, next[stream]);
        next[stream] += 1;
    }
    camera.send((0, 7))?;
    drop(camera);
    assert_eq!((Vec::from_iter(&mut mix), mix.control().dropped()), (vec![(0, 7)], vec![0; 4]));
    Ok(())
}

fn mix_passes_on_a_panic() -> Outcome {
    let mut mix = Mix::new();
    mix.add((0..3).inspect(|&index| assert!(index < 2, "the test asks for this")), Keep::Every);
    assert_eq!(Vec::from_iter(&mut mix), [0, 1]);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(mix))).is_err());
    Ok(())
}
