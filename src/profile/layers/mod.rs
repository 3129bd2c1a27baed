//! Joins three accounts of each layer: the profiler's, the inspector's and the plan's metadata.

use std::collections::{HashMap, HashSet};

use super::inspector::Details;
use super::{Arithmetic, Layer, Stats, Timing, names};
use crate::engine::Engine;
use crate::plan::{Node, NodeCosts};

/// How the measured run differs from the one that each account is of.
pub(super) struct Run {
    /// Times the metadata's counts. `None` if they do not hold for these shapes.
    pub scale: Option<f64>,
    /// An implicit batch, and the largest one, which is the one that the inspector describes.
    pub implicit_batch: [u64; 2],
    /// Whether products of FP32 run in TF32, which no tactic's name then says.
    pub always_tf32: bool,
}

impl Run {
    pub fn new(engine: &Engine, timing: &Timing) -> Self {
        Run {
            scale: engine.metadata().and_then(|metadata| metadata.costs()?.scale(&timing.shapes)),
            implicit_batch: match engine.0.io.has_implicit_batch() {
                true => [timing.batch, engine.max_batch_size()].map(|batch| batch as u64),
                false => [1, 1],
            },
            always_tf32: !engine.tensorrt().capabilities().tf32_flag
                && engine.device().compute_capability() >= (8, 0),
        }
    }
}

pub(super) fn describe(
    times: &[(String, Stats)],
    details: &[Details],
    work: Option<&NodeCosts>,
    run: &Run,
) -> Vec<Layer> {
    let nodes = Nodes::new(work.map_or(&[], |work| &work.nodes));
    let by_name: HashMap<&str, &Details> = details.iter().map(|it| (&*it.name, it)).collect();
    let bare = times.iter().map(|(name, _)| Details { name: name.clone(), ..Details::default() });
    let bare: Vec<Details> = bare.collect();
    let details = bare.iter().map(|bare| by_name.get(&*bare.name).copied().unwrap_or(bare));
    let timed = details.zip(times.iter().map(|(_, time)| *time));
    let (details, times): (Vec<_>, Vec<_>) =
        timed.filter(|(details, _)| !details.is_idle()).unzip();
    let members = nodes.members(&details);

    // A node may be split over several kernels. Its work counts for the product, or the slowest.
    let (mut owners, mut order) = (HashMap::new(), Vec::from_iter(0..times.len()));
    order.sort_by_key(|&at| {
        (!details[at].only_moves(), details[at].is_compiled_product(), times[at].median)
    });
    for at in order {
        owners.extend(members[at].iter().map(|&name| (name, at)));
    }

    let layers = times.into_iter().enumerate().map(|(at, time)| {
        let (details, members) = (details[at], &members[at]);
        let known: Vec<&Node> = members.iter().filter_map(|name| nodes.get(name)).collect();
        let owned = known.iter().filter(|node| owners[&*node.name] == at);
        let owned: Vec<&Node> = owned.copied().collect();
        let is_a_part = owned.len() < known.len();
        // A model's own Concat or Slice is a layer like any other.
        let moves = details.only_moves() && owned.iter().all(|node| node.sources.is_empty());
        // Quantising is arithmetic by its kernel's name, but is there only to change a type.
        let converts = |node: &&Node| node.sources.is_empty() && node.flops == Some(0);
        let reformat = moves || !known.is_empty() && known.iter().all(converts);
        let mut layer = Layer {
            name: details.name.clone(),
            sources: sources(members, &nodes),
            operations: if reformat { Vec::new() } else { operations(&known, is_a_part, details) },
            reformat,
            precision: match details.precision() {
                _ if reformat => details.result(),
                Some(Arithmetic::Fp32) if run.always_tf32 && details.is_compiled_product() => {
                    Some(Arithmetic::Tf32)
                }
                precision => precision,
            },
            tactic: details.tactic.clone(),
            time,
            ..Layer::default()
        };
        count(&mut layer, details, &owned, run);
        if reformat || is_a_part && owned.is_empty() && !details.is_compiled_product() {
            layer.flops = Some(0);
        }
        layer
    });
    layers.collect()
}

/// The weights of all layers. The inspector does not list those of each kind of layer.
pub(super) fn weight_bytes(details: &[Details], work: &NodeCosts) -> Option<u64> {
    let untimed: Vec<_> = details.iter().map(|it| (it.name.clone(), Stats::default())).collect();
    let run = Run { scale: None, implicit_batch: [1, 1], always_tf32: false };
    let layers = describe(&untimed, details, Some(work), &run);
    layers.iter().filter_map(|layer| layer.weight_bytes).reduce(u64::saturating_add)
}

fn count(layer: &mut Layer, details: &Details, nodes: &[&Node], run: &Run) {
    let scaled = |count: u64| Some((count as f64 * run.scale?).round() as u64);
    let [batch, largest] = run.implicit_batch;
    let batched = |count: u64| count.checked_mul(batch)?.checked_div(largest);
    let sized = |count: u64| count.checked_mul(layer.precision?.bytes());
    let sum = |of: fn(&Node) -> Option<u64>| {
        nodes
            .iter()
            .try_fold(0u64, |sum, node| sum.checked_add(of(node)?))
            .filter(|_| !nodes.is_empty())
    };
    let flops = sum(|node| node.flops).and_then(scaled).or_else(|| batched(details.flops()?));
    let weights = details.weight_bytes().or_else(|| sized(sum(|node| Some(node.parameters))?));
    let tensors = details
        .tensor_bytes()
        .and_then(batched)
        .or_else(|| sized(scaled(nodes.first()?.reads?.checked_add(nodes.last()?.writes?)?)?));
    layer.flops = flops;
    layer.bytes = tensors.map(|tensors| tensors.saturating_add(weights.unwrap_or(0)));
    layer.weight_bytes = weights;
}

fn sources(members: &[&str], nodes: &Nodes) -> Vec<String> {
    let of_member = |name: &&str| match nodes.get(name) {
        Some(node) => node.sources.clone(),
        None => vec![name.to_string()],
    };
    let mut seen = HashSet::new();
    members.iter().flat_map(of_member).filter(|source| seen.insert(source.clone())).collect()
}

/// Where a kernel does only a part of its nodes, the compiler's name for it says more than they do.
fn operations(nodes: &[&Node], is_a_part: bool, details: &Details) -> Vec<String> {
    let words = match names::compiled_operations(&details.name) {
        Some(words) if nodes.is_empty() || is_a_part => words,
        _ if nodes.is_empty() && !details.operations.is_empty() => {
            return details.operations.clone();
        }
        _ if nodes.is_empty() => {
            Vec::from_iter(Some(&*details.kind).filter(|kind| !kind.is_empty()))
        }
        _ => {
            let words =
                nodes.iter().map(|node| [Some(&*node.operation), node.bias.then_some("bias")]);
            words.flatten().flatten().collect()
        }
    };
    words.into_iter().map(str::to_owned).collect()
}

/// The nodes that TensorRT was given. There are none for another program's plan.
struct Nodes<'a> {
    all: &'a [Node],
    places: HashMap<&'a str, usize>,
}

impl<'a> Nodes<'a> {
    fn new(all: &'a [Node]) -> Self {
        Nodes { all, places: all.iter().enumerate().map(|(at, node)| (&*node.name, at)).collect() }
    }

    fn get(&self, name: &str) -> Option<&'a Node> {
        self.places.get(name).map(|&at| &self.all[at])
    }

    /// The names of the nodes in each layer, in the model's order where that is known.
    fn members(&self, layers: &[&'a Details]) -> Vec<Vec<&'a str>> {
        let mut members: Vec<_> = layers.iter().map(|layer| self.named_in(layer)).collect();
        let mut taken: HashSet<&str> = members.iter().flatten().copied().collect();
        for (layer, members) in layers.iter().zip(&mut members) {
            // Such a name gives only its ends. Between them it has what no other layer does.
            if names::foreign_run(&layer.name).is_some()
                && layer.metadata.is_empty()
                && let Some(&first) = members.first().and_then(|name| self.places.get(name))
                && let Some(&last) = members.last().and_then(|name| self.places.get(name))
            {
                let between = self.all[first.min(last)..last.max(first)].iter();
                members.extend(between.map(|node| &*node.name).filter(|name| taken.insert(name)));
            }
            members.sort_by_key(|name| self.places.get(name));
            members.dedup();
        }
        members
    }

    fn named_in(&self, layer: &'a Details) -> Vec<&'a str> {
        let (name, known) = (&*layer.name, |name: &str| self.places.contains_key(name));
        let parts = |name| names::parts(name, known);
        let mut members: Vec<&str> = names::in_metadata(&layer.metadata).collect();
        if members.is_empty() && !names::is_reformat(name) && !name.starts_with("__my") {
            members = match names::foreign_run(name) {
                Some((first, last)) => [parts(first), parts(last)].concat(),
                None if known(name) => vec![name],
                None => parts(names::without_number(name)),
            };
        }
        if self.all.is_empty() {
            return members;
        }
        // The rest are constants. The parser numbers the further layers that it makes of a node.
        let node = |name: &'a str| {
            let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
            [Some(name), stem.strip_suffix('_')].into_iter().flatten().find(|name| known(name))
        };
        members.into_iter().filter_map(node).collect()
    }
}

#[cfg(test)]
mod tests;
