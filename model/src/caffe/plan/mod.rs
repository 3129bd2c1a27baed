//! Decides the inputs, the outputs and the layers between them.
//!
//! A layer may write a blob in place, so each write makes a new version of its name.

use std::collections::HashMap;

use super::dims::sizes;
use super::net::{Declared, Definition, Net};
use super::{Fault, feeds, layers};
use crate::ImportOptions;

/// An index into [`Plan::versions`].
pub(super) type Id = usize;

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub versions: Vec<Version<'a>>,
    pub steps: Vec<Step<'a>>,
    pub outputs: Vec<Id>,
    latest: HashMap<&'a str, Id>,
}

pub(super) struct Version<'a> {
    pub name: &'a str,
    pub origin: Origin,
    /// Whether an output depends on it.
    pub needed: bool,
    read: bool,
    /// Whether a loss or an accuracy reads it.
    scored: bool,
    /// Whether it depends on an input.
    live: bool,
}

pub(super) enum Origin {
    Input(Vec<usize>),
    Computed,
    /// It is no error until an output depends on it: a training file's labels never do.
    Missing(Fault),
    /// A loss, an accuracy, or something made from them.
    Score,
}

pub(super) struct Step<'a> {
    pub layer: &'a Definition<'a>,
    pub bottoms: Vec<Id>,
    pub tops: Vec<Id>,
}

enum Role {
    /// Data enters here.
    Feed,
    /// It scores the network against labels.
    Training,
    Compute,
}

impl<'a> Plan<'a> {
    pub fn new(net: &'a Net<'a>, options: &'a ImportOptions) -> Result<Self, Fault> {
        let mut plan = Self { latest: HashMap::with_capacity(net.layers.len()), ..Self::default() };
        for input in &net.inputs {
            if plan.latest.contains_key(input.name) {
                return Err(format!("the input {:?} is declared twice", input.name).into());
            }
            plan.feed(input, None, options);
        }
        let mut producers = HashMap::with_capacity(net.layers.len());
        for layer in net.layers.iter().rev() {
            let fresh = layer.tops.iter().zip(in_place(layer)).filter(|(_, in_place)| !in_place);
            producers.extend(fresh.map(|(&top, _)| (top, layer)));
        }
        let fed_otherwise = !net.inputs.is_empty()
            || net.layers.iter().any(|layer| is_feed(layer) && !feeds::is_constant(layer));
        for layer in &net.layers {
            let role = role(layer, fed_otherwise, options);
            plan.add(layer, role, &producers, options).map_err(|fault| layer.blame(fault))?;
        }
        plan.check_given_inputs(options)?;
        plan.choose_outputs(options)?;
        plan.prune(options)?;
        Ok(plan)
    }

    /// Whether no later layer overwrites this version.
    pub fn is_last(&self, id: Id) -> bool {
        self.latest[self.versions[id].name] == id
    }

    fn write(&mut self, name: &'a str, origin: Origin, live: bool) -> Id {
        self.latest.insert(name, self.versions.len());
        self.versions.push(Version {
            name,
            origin,
            live,
            needed: false,
            read: false,
            scored: false,
        });
        self.versions.len() - 1
    }

    fn feed(&mut self, blob: &Declared<'a>, by: Option<&Definition>, options: &ImportOptions) {
        let name = blob.name;
        let shape = match (given_shape(options, name), &blob.shape) {
            (Some(shape), _) => Ok(shape.to_vec()),
            (None, Some(dims)) => sizes(dims),
            (None, None) => Err("the file gives no shape".to_owned()),
        };
        let origin = shape.map(Origin::Input).unwrap_or_else(|why| {
            let message =
                format!("input {name:?}: {why}; set one, as in --input {name}:1x3x224x224");
            Origin::Missing(by.map_or_else(|| message.as_str().into(), |by| by.blame(&*message)))
        });
        let live = matches!(origin, Origin::Input(_));
        self.write(name, origin, live);
    }

    fn add(
        &mut self,
        layer: &'a Definition<'a>,
        role: Role,
        producers: &HashMap<&str, &Definition>,
        options: &ImportOptions,
    ) -> Result<(), Fault> {
        let mut bottoms = Vec::new();
        for &name in &layer.bottoms {
            if !self.latest.contains_key(name) {
                self.undeclared(name, layer, producers.get(name).copied(), options)?;
            }
            bottoms.push(self.latest[name]);
        }
        let after_score =
            bottoms.iter().any(|&id| matches!(self.versions[id].origin, Origin::Score));
        let role = if after_score { Role::Training } else { role };
        let feeds = if matches!(role, Role::Feed) { feeds::tops(layer)? } else { Vec::new() };
        let live = bottoms.iter().any(|&id| self.versions[id].live);
        let mut tops = Vec::new();
        for (index, (&name, in_place)) in layer.tops.iter().zip(in_place(layer)).enumerate() {
            if name.is_empty() {
                return Err("a top's name is empty".into());
            } else if !in_place && self.latest.contains_key(name) {
                return Err(format!("it writes {name:?}, which is already written").into());
            }
            match role {
                Role::Feed => self.feed(&feeds[index], Some(layer), options),
                Role::Training => drop(self.write(name, Origin::Score, false)),
                Role::Compute => tops.push(self.write(name, Origin::Computed, live)),
            }
        }
        if matches!(role, Role::Compute) {
            bottoms.iter().for_each(|&id| self.versions[id].read = true);
            self.steps.push(Step { layer, bottoms, tops });
        } else {
            bottoms.iter().for_each(|&id| self.versions[id].scored = true);
        }
        Ok(())
    }

    /// A bottom that nothing before its layer has written.
    fn undeclared(
        &mut self,
        name: &'a str,
        reader: &Definition,
        producer: Option<&Definition>,
        options: &ImportOptions,
    ) -> Result<(), Fault> {
        if let Some(producer) = producer {
            let why = "the layers form a cycle, or are out of order";
            return Err(format!("it reads {name:?} before {producer} writes it: {why}").into());
        }
        match given_shape(options, name) {
            Some(shape) => self.write(name, Origin::Input(shape.to_vec()), true),
            None => {
                let fault = reader.blame(format!(
                    "it reads {name:?}, which nothing writes; \
                     if that is an input, set its shape, as in --input {name}:1x3x224x224"
                ));
                self.write(name, Origin::Missing(fault), false)
            }
        };
        Ok(())
    }

    fn check_given_inputs(&self, options: &ImportOptions) -> Result<(), Fault> {
        let fed = || self.versions.iter().filter(|v| !matches!(v.origin, Origin::Computed));
        let is_input = |name| fed().any(|v| v.name == name && matches!(v.origin, Origin::Input(_)));
        let Some((name, _)) = options.inputs.iter().find(|(name, _)| !is_input(name)) else {
            return Ok(());
        };
        let known = listed(fed().filter(|version| version.read).map(|version| version.name));
        Err(Fault::option(format!("there is no input named {name:?}; the network has {known}")))
    }

    fn choose_outputs(&mut self, options: &ImportOptions) -> Result<(), Fault> {
        let unread = (0..self.versions.len()).filter(|&id| {
            matches!(self.versions[id], Version { origin: Origin::Computed, read: false, .. })
                && self.is_last(id)
        });
        // What a loss reads and no input feeds is a label. If all look so, an input is missing,
        // and keeping them leads to the error that says which.
        let (labels, others): (Vec<_>, Vec<_>) =
            unread.partition(|&id| self.versions[id].scored && !self.versions[id].live);
        let defaults = if others.is_empty() { labels } else { others };
        for name in &options.outputs {
            let Some(&id) = self.latest.get(name.as_str()) else {
                let layer = self.steps.iter().find(|step| step.layer.name == name);
                let hint = layer.map_or(&defaults, |step| &step.tops);
                let hint = listed(hint.iter().map(|&id| self.versions[id].name));
                return Err(Fault::option(format!("there is no blob named {name:?}; try {hint}")));
            };
            if matches!(self.versions[id].origin, Origin::Input(_)) {
                return Err(Fault::option(format!("{name:?} is an input, not an output")));
            }
            self.outputs.push(id);
        }
        if options.outputs.is_empty() {
            self.outputs = defaults;
        }
        if self.outputs.is_empty() { Err("its layers compute no output".into()) } else { Ok(()) }
    }

    /// Keeps what the outputs depend on, and refuses it if it is unsupported or missing.
    fn prune(&mut self, options: &ImportOptions) -> Result<(), Fault> {
        let Self { versions, steps, outputs, .. } = self;
        outputs.iter().for_each(|&id| versions[id].needed = true);
        for step in steps.iter().rev() {
            if step.tops.iter().any(|&id| versions[id].needed) {
                step.bottoms.iter().for_each(|&id| versions[id].needed = true);
            }
        }
        steps.retain(|step| step.tops.iter().any(|&id| versions[id].needed));

        let supported =
            |kind| layers::built_in(kind).is_some() || options.caffe_layers.get(kind).is_some();
        let unsupported: Vec<_> = (steps.iter().map(|step| step.layer))
            .filter(|layer| !supported(layer.kind))
            .map(|layer| (layer.name.to_owned(), layer.kind.to_owned()))
            .collect();
        if !unsupported.is_empty() {
            return Err(Fault::unsupported(unsupported));
        }
        for version in versions.iter_mut().filter(|version| version.needed) {
            match std::mem::replace(&mut version.origin, Origin::Computed) {
                Origin::Missing(fault) => return Err(fault),
                Origin::Score => {
                    return Err(Fault::option(format!(
                        "{:?} exists only in training",
                        version.name
                    )));
                }
                origin => version.origin = origin,
            }
        }
        Ok(())
    }
}

/// For each top, whether it overwrites a bottom. Caffe pairs the two by position.
fn in_place<'a>(layer: &'a Definition) -> impl Iterator<Item = bool> + 'a {
    layer.tops.iter().enumerate().map(|(index, top)| layer.bottoms.get(index) == Some(top))
}

/// Forks and Python modules add data layers under any name, but none has a bottom.
fn is_feed(layer: &Definition) -> bool {
    layer.bottoms.is_empty()
        && (layer.kind == "DummyData" || layers::built_in(layer.kind).is_none())
}

fn role(layer: &Definition, fed_otherwise: bool, options: &ImportOptions) -> Role {
    let given = || layer.tops.iter().any(|top| given_shape(options, top).is_some());
    // `DummyData` stands for the input in files made for timing, and for a constant in others.
    let constant = || fed_otherwise && feeds::is_constant(layer) && !given();
    let scores = matches!(layer.kind, "Accuracy" | "DetectionEvaluate" | "HDF5Output");
    if is_feed(layer) && (given() || options.caffe_layers.get(layer.kind).is_none()) {
        if constant() { Role::Compute } else { Role::Feed }
    } else if (scores || layer.kind.ends_with("Loss"))
        && options.caffe_layers.get(layer.kind).is_none()
    {
        Role::Training
    } else {
        Role::Compute
    }
}

fn given_shape<'a>(options: &'a ImportOptions, name: &str) -> Option<&'a [usize]> {
    options.inputs.iter().find(|(given, _)| given == name).map(|(_, shape)| shape.as_slice())
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.take(8).map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
