//! What a model or a plan says about itself.

use std::collections::{BTreeMap, BTreeSet};

use nvinfer_model::TensorInfo;
use nvinfer_model::suppression::Suppression;
use py_literal::Value as Python;
use serde_json::{Map, Value};

use crate::vision::network::Runs;
use crate::vision::{Labels, Network};

/// The most classes that are given a name or a threshold of their own.
pub(super) const MOST_CLASSES: usize = 1 << 16;

/// The keys of Ultralytics' metadata whose values are Python literals. The rest are plain text.
const LITERALS: [&str; 6] = ["args", "end2end", "imgsz", "kpt_shape", "names", "stride"];

pub(super) struct Description {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// An object.
    pub properties: Value,
    pub suppression: Option<Suppression>,
    /// Unknown for a plan that another program built.
    operations: Option<BTreeSet<String>>,
}

impl Description {
    pub fn of(network: &Network) -> Self {
        #[cfg(feature = "model")]
        let of_model = |model: &nvinfer_model::Model| {
            let operations = model.operations().map(|(_, operation)| operation.to_owned());
            ((model.properties(), Some(operations.collect())), None)
        };
        let ((texts, operations), prefix): ((BTreeMap<String, String>, _), _) = match &network.runs
        {
            Runs::Engine(engine) => {
                let own =
                    engine.metadata().map(|it| (it.properties.clone(), it.operations.clone()));
                (own.unwrap_or_default(), engine.0.ultralytics_json.as_deref())
            }
            #[cfg(feature = "model")]
            Runs::Build(_, model) => of_model(model),
            #[cfg(feature = "reference")]
            Runs::Reference(model) => of_model(model),
        };
        let parsed = |(key, text): (&String, &String)| match LITERALS.contains(&&**key) {
            true => (key.clone(), text.trim().parse().map_or(Value::Null, json)),
            false => (key.clone(), Value::from(&**text)),
        };
        let mut properties: Map<String, Value> = texts.iter().map(parsed).collect();
        properties.extend(
            prefix.and_then(|it| serde_json::from_str::<Map<_, _>>(it).ok()).unwrap_or_default(),
        );
        let ([inputs, outputs], suppression) =
            (network.inputs_and_outputs(), Suppression::read(&texts));
        Description { inputs, outputs, properties: properties.into(), suppression, operations }
    }

    /// Whether the graph has this operation, if that is known.
    pub fn has_operation(&self, operation: &str) -> Option<bool> {
        Some(self.operations.as_ref()?.contains(operation))
    }

    pub fn has_outputs(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.outputs.iter().any(|output| output.name() == *name))
    }

    /// A property that is two numbers, both above 0.
    pub fn pair(&self, key: &str) -> Option<[usize; 2]> {
        let pair: [usize; 2] = serde_json::from_value(self.properties[key].clone()).ok()?;
        pair.iter().all(|number| (1..MOST_CLASSES).contains(number)).then_some(pair)
    }

    /// Ultralytics' `names`, a dictionary or a list.
    pub fn labels(&self) -> Labels {
        let name = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match &self.properties["names"] {
            Value::Array(names) => names.iter().map(name).collect(),
            Value::Object(names) => {
                let numbers = names.keys().filter_map(|key| key.parse::<usize>().ok());
                let last = numbers.filter(|&class| class < MOST_CLASSES).max();
                let classes = last.map_or(0..0, |last| 0..last + 1);
                classes
                    .map(|class| names.get(&class.to_string()).map(name).unwrap_or_default())
                    .collect()
            }
            _ => Labels::default(),
        }
    }
}

fn json(literal: Python) -> Value {
    let key = |key: Python| key.as_string().cloned().unwrap_or_else(|| key.to_string());
    match literal {
        Python::String(text) => text.into(),
        Python::Boolean(truth) => truth.into(),
        Python::Integer(number) => i64::try_from(number).ok().into(),
        Python::List(items) | Python::Tuple(items) => items.into_iter().map(json).collect(),
        Python::Dict(pairs) => {
            pairs.into_iter().map(|(name, value)| (key(name), json(value))).collect()
        }
        _ => Value::Null,
    }
}
