//! The recurrent layer of TensorRT 8 and 9. Later versions have only loops.

use super::call::{Enumerator, call, choices};
use super::{Network, Value, Weights};
use crate::error::{Result, invalid};

choices! {
    /// The cell of an [`Rnn`].
    Cell = "RNNOperation" {
        /// One gate, and ReLU.
        Relu = "kRELU",
        /// One gate, and `tanh`.
        Tanh = "kTANH",
        /// Four gates: input, forget, cell and output.
        Lstm = "kLSTM",
        /// Three gates: update, reset and hidden.
        Gru = "kGRU",
    }
}

/// The weights of one gate of an [`Rnn`].
#[derive(Clone, Debug)]
pub struct Gate<'w> {
    /// For the layer's input: `[hidden, inputs]`.
    pub input: Weights<'w>,
    /// For the hidden state: `[hidden, hidden]`.
    pub state: Weights<'w>,
    /// Added to the first product: `[hidden]`.
    pub input_bias: Weights<'w>,
    /// Added to the second: `[hidden]`.
    pub state_bias: Weights<'w>,
}

/// What [`Network::rnn`] runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rnn<'n, 'w> {
    cell: Cell,
    gates: Vec<Gate<'w>>,
    bidirectional: bool,
    initial: Option<(Value<'n>, Option<Value<'n>>)>,
    lengths: Option<Value<'n>>,
}

impl<'n, 'w> Rnn<'n, 'w> {
    /// `gates` has those of each layer in turn, in the order that [`Cell`] gives.
    pub fn new(cell: Cell, gates: impl Into<Vec<Gate<'w>>>) -> Self {
        Rnn { cell, gates: gates.into(), bidirectional: false, initial: None, lengths: None }
    }

    /// Runs each layer both ways. Its gates for the way back follow those for the way forward.
    pub fn bidirectional(self) -> Self {
        Rnn { bidirectional: true, ..self }
    }

    /// Starts from this hidden state, and an LSTM from this cell state, instead of zeros.
    pub fn initial(self, hidden: Value<'n>, cell: Option<Value<'n>>) -> Self {
        Rnn { initial: Some((hidden, cell)), ..self }
    }

    /// The length of each sequence, if some are shorter than their axis.
    pub fn lengths(self, lengths: Value<'n>) -> Self {
        Rnn { lengths: Some(lengths), ..self }
    }
}

impl<'n, 'w> Network<'n, 'w> {
    /// Runs over `x`, which is `[batch, steps, inputs]`. It gives the last layer's output at each
    /// step, and each layer's last hidden state. Only TensorRT 8 and 9 have this layer.
    pub fn rnn(&self, x: Value<'n>, rnn: Rnn<'n, 'w>) -> Result<[Value<'n>; 2]> {
        let names: &[&str] = match rnn.cell {
            Cell::Relu | Cell::Tanh => &["kINPUT"],
            Cell::Lstm => &["kINPUT", "kFORGET", "kCELL", "kOUTPUT"],
            Cell::Gru => &["kUPDATE", "kRESET", "kHIDDEN"],
        };
        let (count, each) = (rnn.gates.len(), names.len() << usize::from(rnn.bidirectional));
        if count == 0 || count % each != 0 {
            return invalid("rnn", format!("each layer has {each} gates, and there are {count}"));
        }
        let shape = x.shape()?;
        let [.., steps @ (1..), _] = shape[..] else {
            return invalid("rnn", format!("the shape {shape:?} has no fixed number of steps"));
        };
        let (layers, steps) = (count / each, steps as usize);
        let hidden: usize = rnn.gates[0].input_bias.shape().iter().product();
        let layer = call!(
            self,
            INetworkDefinition_addRNNv2(self.handle, x, layers, hidden, steps, rnn.cell)
        )?;
        if rnn.bidirectional {
            call!(self, IRNNv2Layer_setDirection(layer, Enumerator("RNNDirection::kBIDIRECTION")))?;
        }
        for (index, gate) in rnn.gates.into_iter().enumerate() {
            let (index, name) =
                (index / names.len(), format!("RNNGateType::{}", names[index % names.len()]));
            for (of_input, matrix, bias) in
                [(true, gate.input, gate.input_bias), (false, gate.state, gate.state_bias)]
            {
                call!(
                    self,
                    IRNNv2Layer_setWeightsForGate(
                        layer,
                        index,
                        Enumerator(&name),
                        of_input,
                        matrix
                    )
                )?;
                call!(
                    self,
                    IRNNv2Layer_setBiasForGate(layer, index, Enumerator(&name), of_input, bias)
                )?;
            }
        }
        if let Some((hidden, cell)) = rnn.initial {
            call!(self, IRNNv2Layer_setHiddenState(layer, hidden))?;
            cell.map_or(Ok(()), |cell| call!(self, IRNNv2Layer_setCellState(layer, cell)))?;
        }
        if let Some(lengths) = rnn.lengths {
            call!(self, IRNNv2Layer_setSequenceLengths(layer, lengths))?;
        }
        self.results(layer)
    }
}
