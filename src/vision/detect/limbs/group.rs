//! From joints and the scores of limbs to whole bodies.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{LINK_WORDS, Limbs, PART_WORDS};
use crate::vision::assign::assign;
use crate::vision::{Keypoint, Object};

/// A part, and one of its peaks.
type Joint = (usize, usize);
/// The peak of each part that it has.
type Body = BTreeMap<usize, usize>;

struct Limb {
    ends: [Joint; 2],
    score: f32,
}

/// The limbs that are taken. No joint is in two of one kind.
fn limbs(task: &Limbs, answer: &[u32]) -> Vec<Limb> {
    let scores: &[f32] = bytemuck::cast_slice(&answer[task.skeleton.points * PART_WORDS..]);
    let mut limbs = Vec::new();
    for (&[from, to, ..], scores) in task.links.iter().zip(scores.chunks(LINK_WORDS)) {
        let [rows, columns] = [from, to].map(|part| Limbs::peaks(answer, part).len());
        let limb = |(row, column): (usize, usize)| Limb {
            ends: [(from, row), (to, column)],
            score: scores[row * columns + column],
        };
        if task.is_openpose {
            let pairs = (0..rows * columns).map(|pair| limb((pair / columns, pair % columns)));
            let (mut pairs, mut taken) =
                (Vec::from_iter(pairs.filter(|it| it.score > 0.0)), BTreeSet::new());
            pairs.sort_by(|a, b| b.score.total_cmp(&a.score));
            for limb in pairs {
                if limb.ends.iter().all(|end| !taken.contains(end)) {
                    taken.extend(limb.ends);
                    limbs.push(limb);
                }
            }
        } else {
            let best = assign([rows, columns], |row, column| limb((row, column)).score);
            limbs.extend(best.into_iter().map(limb).filter(|it| it.score > task.threshold));
        }
    }
    limbs
}

/// trt_pose's way: all that is connected, breadth first. A later peak of a part replaces an earlier.
fn connected(limbs: &[Limb]) -> Vec<Body> {
    let mut neighbours: BTreeMap<Joint, Vec<Joint>> = BTreeMap::new();
    for &Limb { ends: [from, to], .. } in limbs {
        neighbours.entry(from).or_default().push(to);
        neighbours.entry(to).or_default().push(from);
    }
    let mut bodies = Vec::new();
    while let Some(&first) = neighbours.keys().next() {
        let (mut body, mut queue) = (Body::new(), VecDeque::from([first]));
        while let Some(joint) = queue.pop_front() {
            let Some(others) = neighbours.remove(&joint) else { continue };
            body.insert(joint.0, joint.1);
            queue.extend(others);
        }
        bodies.push(body);
    }
    bodies
}

/// OpenPose's way: from the best limb down, two bodies become one unless they share a part.
fn merged(mut limbs: Vec<Limb>, score: impl Fn(Joint) -> f32) -> Vec<Body> {
    limbs.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut bodies: Vec<(Body, f32)> = Vec::new();
    for limb in limbs {
        let [first, second] = limb.ends.map(|(part, peak)| {
            bodies.iter().position(|(body, _)| body.get(&part) == Some(&peak)).unwrap_or_else(
                || {
                    bodies.push(([(part, peak)].into(), score((part, peak))));
                    bodies.len() - 1
                },
            )
        });
        match bodies.get_disjoint_mut([first, second]) {
            Ok([first, second]) if first.0.keys().all(|part| !second.0.contains_key(part)) => {
                first.0.append(&mut second.0);
                first.1 += second.1 + limb.score;
            }
            Ok(_) => {}
            Err(_) => bodies[first].1 += limb.score,
        }
    }
    let is_whole =
        |(body, total): &(Body, f32)| body.len() >= 3 && total / body.len() as f32 >= 0.4;
    bodies.into_iter().filter(is_whole).map(|(body, _)| body).collect()
}

/// A body's box is that of its joints, and its confidence is their mean.
pub fn objects(task: &Limbs, answer: &[u32]) -> Vec<Object> {
    let peak = |(part, peak): Joint| Limbs::peaks(answer, part)[peak];
    let limbs = limbs(task, answer);
    let bodies =
        if task.is_openpose { merged(limbs, |joint| peak(joint)[2]) } else { connected(&limbs) };
    let zoom = [0, 1].map(|axis| task.input[axis] as f32 / task.enlarged[axis] as f32);
    let object = |body: Body| {
        let mut object = Object::new(0, 0.0, [f32::MAX, f32::MAX, f32::MIN, f32::MIN]);
        object.keypoints = vec![Keypoint::default(); task.skeleton.points];
        for (&part, &index) in &body {
            let ([x, y, score], [left, top, right, bottom]) = (peak((part, index)), object.bounds);
            let (x, y, confidence) = (x * zoom[0], y * zoom[1], score.min(1.0));
            object.keypoints[part] = Keypoint { x, y, confidence };
            object.bounds = [left.min(x), top.min(y), right.max(x), bottom.max(y)];
            object.confidence += confidence / body.len() as f32;
        }
        object
    };
    let mut objects = Vec::from_iter(bodies.into_iter().map(object));
    objects.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    objects.truncate(task.limit);
    objects
}
