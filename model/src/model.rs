//! A network in memory, and its ONNX files.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::file::{self, Staged};
use crate::onnx::external::{self, DataFile};
use crate::onnx::{self, Message, ModelProto, Property, ValueInfo, Weight};
use crate::{DataType, Error, FileKind, Result, TensorInfo};

/// The most that protobuf's readers accept in one message.
const MAX_MESSAGE: u64 = i32::MAX as u64;

/// A network and its weights, held as an ONNX graph. Clones are cheap, and share the weights.
#[derive(Clone)]
pub struct Model {
    pub(crate) proto: Arc<ModelProto>,
    /// The other files that its weights came from. If there are any, it is saved as two files.
    pub(crate) external: Vec<PathBuf>,
}

impl Model {
    pub(crate) fn from_proto(proto: ModelProto) -> Self {
        Self { proto: Arc::new(proto), external: Vec::new() }
    }

    /// Loads an ONNX file, with any external data that it names inside its own folder.
    pub fn onnx(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::decode(file::read(path)?.into(), Some(path))
    }

    /// Reads the contents of an ONNX file that has no external data.
    pub fn from_onnx_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::decode(bytes.into().into(), None)
    }

    pub(crate) fn decode(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let invalid = |reason: String| Error::Format {
            path: path.map(Path::to_owned),
            expected: "an ONNX model",
            reason,
        };
        let mut proto = ModelProto::decode(bytes.clone())
            .map_err(|error| error.to_string())
            .and_then(complete)
            .map_err(|reason| match FileKind::of(&bytes) {
                FileKind::Onnx | FileKind::Unknown => invalid(reason),
                kind => {
                    let advice = kind.advice().map(|advice| format!("; {advice}"));
                    invalid(format!("it is {kind}{}", advice.unwrap_or_default()))
                }
            })?;
        let external = external::load(&mut proto, path)?;
        for weight in proto.weights().filter(|weight| weight.data_type() != DataType::Other) {
            weight.data().map_err(|error| invalid(error.to_string()))?;
        }
        Ok(Self { external, ..Self::from_proto(proto) })
    }

    /// The model as one ONNX message. Fails with [`Error::TooLarge`] from 2 GiB up.
    pub fn to_onnx_bytes(&self) -> Result<Vec<u8>> {
        let bytes = self.proto.encoded_len();
        if bytes > MAX_MESSAGE {
            return Err(Error::TooLarge { bytes });
        }
        let mut message = Vec::with_capacity(bytes as usize);
        self.proto.encode(&mut message).expect("writing to a Vec cannot fail");
        Ok(message)
    }

    /// Writes the model as one ONNX message of any size, without copying the weights. The same
    /// model always gives the same bytes, so this can feed a hash.
    pub fn write_onnx(&self, writer: impl Write) -> io::Result<()> {
        let mut writer = BufWriter::new(writer);
        self.proto.encode(&mut writer)?;
        writer.flush()
    }

    /// Saves the model as an ONNX file, which appears whole or not at all.
    ///
    /// If the model was loaded with external data, or takes 2 GiB or more, the weights go into a
    /// second file, whose name is that of the first followed by `.data`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if self.external.is_empty() && self.proto.encoded_len() <= MAX_MESSAGE {
            return Staged::write(path, |writer| self.proto.encode(writer))?.commit();
        }
        let location = format!("{}.data", path.file_name().unwrap_or_default().to_string_lossy());
        let mut proto = ModelProto::clone(&self.proto);
        let data = DataFile::extract(&mut proto, &location)?;
        if proto.encoded_len() > MAX_MESSAGE {
            return Err(Error::TooLarge { bytes: proto.encoded_len() });
        }
        let graph = Staged::write(path, |writer| proto.encode(writer))?;
        if !data.is_empty() {
            Staged::write(&path.with_file_name(location), |writer| data.write(writer))?.commit()?;
        }
        graph.commit()
    }

    /// The files, in no order, from which external data was read.
    pub fn external_files(&self) -> &[PathBuf] {
        &self.external
    }

    /// The tensors that a run must be given. Weights that the file lists as inputs are left out.
    pub fn inputs(&self) -> Vec<TensorInfo> {
        self.proto.graph.true_inputs().map(ValueInfo::info).collect()
    }

    /// The tensors that a run gives.
    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.proto.graph.outputs.iter().map(ValueInfo::info).collect()
    }

    /// ONNX's `metadata_props`, where an exporter may have put such things as the classes' names. A
    /// plan's metadata keeps them.
    pub fn properties(&self) -> BTreeMap<String, String> {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        self.proto.properties.iter().map(|it| (text(&it.key), text(&it.value))).collect()
    }

    /// Adds one of the [`properties`](Self::properties), or replaces it.
    pub fn set_property(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let (key, value) = (Bytes::from(key.into()), Bytes::from(value.into()));
        let properties = &mut Arc::make_mut(&mut self.proto).properties;
        properties.retain(|known| known.key != key);
        properties.push(Property { key, value, ..Property::default() });
    }

    /// The name and the operation of each node of the main graph, in order.
    pub fn operations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.proto.graph.nodes.iter().map(|node| (&*node.name, &*node.op))
    }

    /// The version of ONNX's operations that the model uses, or 0 if it uses only other domains.
    pub fn opset(&self) -> u32 {
        onnx::standard_opset(&self.proto.opsets).map_or(0, |opset| opset.try_into().unwrap_or(0))
    }

    /// Whether any input, output, weight or declared tensor has this type, or a node makes it.
    pub fn uses(&self, data_type: DataType) -> bool {
        let graphs = self.proto.graphs().into_iter();
        let declared = graphs.flat_map(|g| g.inputs.iter().chain(&g.outputs).chain(&g.value_info));
        let nodes = self.proto.nodes().filter(|node| !node.standard_op().is_empty());
        let made = nodes.flat_map(|node| ["to", "dtype", "output_dtype"].map(|key| node.int(key)));
        (declared.map(ValueInfo::data_type))
            .chain(self.proto.weights().map(Weight::data_type))
            .chain(made.flatten().filter(|&code| code != 0).map(DataType::from_code))
            .any(|used| used == data_type)
    }

    /// Counts the model's operations and weights.
    pub fn summary(&self) -> Summary {
        let producer = self.proto.producer_name.as_deref().unwrap_or_default();
        let mut summary = Summary {
            producer: String::from_utf8_lossy(producer).into_owned(),
            operations: BTreeMap::new(),
            parameters: 0,
            weight_bytes: 0,
        };
        for node in self.proto.nodes() {
            let operation = match node.standard_op() {
                "" => format!("{}.{}", node.domain, node.op),
                standard => standard.to_owned(),
            };
            *summary.operations.entry(operation).or_default() += 1;
        }
        for weight in self.proto.weights() {
            if let Some(bytes) = weight.byte_len() {
                summary.parameters += weight.dims.iter().map(|&dim| dim as u64).product::<u64>();
                summary.weight_bytes += bytes as u64;
            }
        }
        summary
    }
}

/// Almost any bytes are some protobuf message, and a file cut between two fields is one too.
fn complete(proto: ModelProto) -> Result<ModelProto, String> {
    if proto.graph.nodes.is_empty() && proto.graph.outputs.is_empty() {
        Err("it holds no graph".to_owned())
    } else if proto.opsets.is_empty() && proto.ir_version >= 3 {
        Err("it names no opset, so it is probably truncated".to_owned())
    } else {
        Ok(proto)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("opset", &self.opset())
            .field("nodes", &self.proto.graph.nodes.len())
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}

/// What a [`Model`] is made of, subgraphs and functions included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The program that wrote the model, or "".
    pub producer: String,
    /// How many nodes each operation has. One from another domain is named `domain.Operation`.
    pub operations: BTreeMap<String, usize>,
    /// The number of elements in all constants.
    pub parameters: u64,
    /// The bytes that they take.
    pub weight_bytes: u64,
}
