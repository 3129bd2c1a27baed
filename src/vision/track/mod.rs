//! Following objects from frame to frame, by ByteTrack's method.

mod motion;

use motion::Motion;

use super::Object;
use super::assign::assign;
use super::detect::object::{area, iou, shared_area};

/// The least IoU by which a weak box continues a track, and by which a confident one confirms a new track.
const WEAK_MATCH: f32 = 0.5;
const NEW_MATCH: f32 = 0.3;
/// A box also continues a track if its intersection with the track's last box, over the smaller area, is
/// above this. That keeps the id of a person at the frame's edge, where ByteTrack would start a new one.
const PART_MATCH: f32 = 0.7;
/// The most frames that a track may have missed for that.
const PART_GAP: usize = 2;
/// A track may change its class, as from car to truck, but prefers not to.
const OTHER_CLASS: f32 = 0.8;
/// Above this IoU, a lost track and one in view are the same object.
const SAME_PLACE: f32 = 0.85;

/// Gives each object of a video an id that it keeps, also through short gaps.
///
/// Confident boxes are matched first to where each track is expected. Weak ones may then continue the
/// tracks that are left, which carries an object through a blur or behind another. See
/// [`Detector::set_tracking`](super::Detector::set_tracking).
#[derive(Clone, Debug)]
#[must_use]
pub struct Tracker {
    min_frames: usize,
    drop_frames: usize,
    overlap: f32,
    tracks: Vec<Track>,
    last_id: u64,
    is_first_frame: bool,
}

#[derive(Clone, Debug)]
struct Track {
    /// `None` until it is confirmed.
    id: Option<u64>,
    class: usize,
    /// Where it was last seen.
    bounds: [f32; 4],
    motion: Motion,
    /// The frames since its first.
    age: usize,
    /// The frames in which it was seen, and those since the last of them.
    seen: usize,
    missed: usize,
    /// Its object in the frame at hand.
    object: Option<usize>,
}

impl Track {
    fn similarity(&self, object: &Object) -> f32 {
        iou(self.motion.bounds(), object.bounds)
            * if self.class == object.class { 1.0 } else { OTHER_CLASS }
    }

    /// The intersection of its last box and `object`, over the smaller area. It is 0 for another class.
    fn containment(&self, object: &Object) -> f32 {
        f32::from(self.class == object.class) * shared_area(self.bounds, object.bounds)
            / area(object.bounds).min(area(self.bounds))
    }
}

impl Default for Tracker {
    fn default() -> Self {
        Tracker {
            min_frames: 2,
            drop_frames: 30,
            overlap: 0.2,
            tracks: Vec::new(),
            last_id: 0,
            is_first_frame: true,
        }
    }
}

impl Tracker {
    /// One with ByteTrack's settings.
    pub fn new() -> Self {
        Tracker::default()
    }

    /// The frames in a row that an object must be seen in to get an id. The default is 2. Those in a
    /// video's first frame get one at once.
    pub fn min_frames(self, frames: usize) -> Self {
        Tracker { min_frames: frames, ..self }
    }

    /// The frames that an object may be missing for, and keep its id. The default is 30.
    pub fn drop_frames(self, frames: usize) -> Self {
        Tracker { drop_frames: frames, ..self }
    }

    /// What a box's IoU with a track, times its confidence, must be above to continue it. The default is 0.2.
    pub fn overlap(self, overlap: f32) -> Self {
        Tracker { overlap, ..self }
    }

    /// Takes the next frame's objects, and gives those that have a track, with its id. Only a confident
    /// object starts a track, or finds one again that was lost.
    pub fn update(
        &mut self,
        mut objects: Vec<Object>,
        is_confident: impl Fn(&Object) -> bool,
    ) -> Vec<Object> {
        for track in &mut self.tracks {
            track.motion.predict(track.missed == 0);
            (track.object, track.age) = (None, track.age + 1);
        }
        let (mut confident, mut weak): (Vec<usize>, _) =
            (0..objects.len()).partition(|&at| is_confident(&objects[at]));
        let (overlap, is_in_view) =
            (self.overlap, |track: &Track| track.id.is_some() && track.missed == 0);
        self.pair(
            &objects,
            &mut confident,
            |it| it.id.is_some(),
            |track, it| track.similarity(it) * it.confidence - overlap,
        );
        self.pair(&objects, &mut weak, is_in_view, |track, it| track.similarity(it) - WEAK_MATCH);
        let is_recent = |track: &Track| track.id.is_some() && track.missed <= PART_GAP;
        self.pair(&objects, &mut confident, is_recent, |track, it| {
            track.containment(it) - PART_MATCH
        });
        self.pair(
            &objects,
            &mut confident,
            |it| it.id.is_none(),
            |track, it| track.similarity(it) - NEW_MATCH,
        );
        for track in &mut self.tracks {
            match track.object.map(|at| &objects[at]) {
                Some(object) => {
                    track.motion.correct(object.bounds);
                    (track.class, track.bounds) = (object.class, object.bounds);
                    (track.seen, track.missed) = (track.seen + 1, 0);
                }
                None => track.missed += 1,
            }
        }
        self.tracks.retain(|track| track.missed <= track.id.map_or(0, |_| self.drop_frames));
        self.tracks.extend(confident.into_iter().map(|at| {
            let Object { class, bounds, .. } = objects[at];
            Track {
                id: None,
                class,
                bounds,
                motion: Motion::new(bounds),
                age: 0,
                seen: 1,
                missed: 0,
                object: Some(at),
            }
        }));
        self.drop_doubles();

        objects.iter_mut().for_each(|object| object.track = None);
        for track in &mut self.tracks {
            if track.id.is_none() && (track.seen >= self.min_frames || self.is_first_frame) {
                self.last_id += 1;
                track.id = Some(self.last_id);
            }
            track.object.into_iter().for_each(|at| objects[at].track = track.id);
        }
        self.is_first_frame = false;
        objects.retain(|object| object.track.is_some());
        objects
    }

    /// Gives some of the `free` objects to the tracks that have none and are `eligible`, where that has a gain.
    fn pair(
        &mut self,
        objects: &[Object],
        free: &mut Vec<usize>,
        eligible: impl Fn(&Track) -> bool,
        gain: impl Fn(&Track, &Object) -> f32,
    ) {
        let mut tracks =
            Vec::from_iter(self.tracks.iter_mut().filter(|it| it.object.is_none() && eligible(it)));
        let pairs = tracks
            .iter()
            .flat_map(|track| free.iter().map(|&at| gain(track, &objects[at]).max(0.0)));
        let gains = Vec::from_iter(pairs);
        let gain = |track: usize, object: usize| gains[track * free.len() + object];
        for (track, object) in assign([tracks.len(), free.len()], gain) {
            tracks[track].object = (gain(track, object) > 0.0).then(|| free[object]);
        }
        free.retain(|&object| tracks.iter().all(|track| track.object != Some(object)));
    }

    /// Where a lost track is in the place of one that began later, the longer seen of the two goes on.
    /// Two that were in view together are two objects, of which one is hidden.
    fn drop_doubles(&mut self) {
        let (lost, mut in_view): (Vec<Track>, Vec<Track>) =
            self.tracks.drain(..).partition(|track| track.missed > 0);
        for track in lost {
            let is_same = |it: &&mut Track| {
                it.class == track.class
                    && it.age < track.missed
                    && iou(it.motion.bounds(), track.motion.bounds()) > SAME_PLACE
            };
            match in_view.iter_mut().find(is_same) {
                Some(double) if double.seen < track.seen => {
                    (double.id, double.seen) = (track.id, track.seen)
                }
                Some(_) => {}
                None => self.tracks.push(track),
            }
        }
        self.tracks.append(&mut in_view);
    }
}
