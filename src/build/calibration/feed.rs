//! Checks calibration data, and regroups its samples into the batches that a network takes.

use std::collections::VecDeque;

use nvinfer_model::Tensor;

use super::data::{Data, Given, Labelled, Stream};
use super::{Observer, Port, unusable};
use crate::build::Progress;
use crate::error::{Error, Result};

/// A tensor for each port.
type Tensors = Vec<Tensor>;

/// It holds one batch of the data and one of the network's, however many there are.
pub(crate) struct Feed {
    source: Stream<Result<Labelled>>,
    ports: Vec<Port>,
    observer: Option<Observer>,
    /// How many of the source's batches were taken.
    done: usize,
    /// The samples of the last of them that are yet to be placed, and its label.
    waiting: (VecDeque<Tensors>, String),
    /// The next batch. Places from `filled` on still hold the previous batch, which pads the last one.
    group: Vec<Tensors>,
    filled: usize,
    has_samples: bool,
}

impl Feed {
    pub(super) fn new(data: &Data, ports: Vec<Port>, observer: Option<Observer>) -> Result<Self> {
        let inputs: Vec<_> = ports.iter().map(Port::info).collect();
        Ok(Feed {
            source: Box::new(data.read(&inputs)?.fuse()),
            ports,
            observer,
            done: 0,
            waiting: Default::default(),
            group: Vec::new(),
            filled: 0,
            has_samples: false,
        })
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// How many samples a regrouped batch has.
    fn rows(&self) -> usize {
        self.ports.first().and_then(Port::rows).unwrap_or(1).max(1)
    }

    /// The next batch. If the samples do not fill the last one, some are used twice.
    pub fn next(&mut self) -> Result<Option<Tensors>> {
        loop {
            while let Some(sample) = self.waiting.0.pop_front() {
                match self.group.get_mut(self.filled) {
                    Some(old) => *old = sample,
                    None => self.group.push(sample),
                }
                self.filled += 1;
                if self.filled == self.rows() {
                    return self.stack().map(Some);
                }
            }
            let Some((label, tensors)) = self.take()? else {
                if !self.has_samples {
                    return unusable("the data set is empty");
                }
                return (self.filled > 0).then(|| self.stack()).transpose();
            };
            let pairs = || self.ports.iter().zip(&tensors);
            if tensors.first().is_some_and(|first| first.shape().first() == Some(&0)) {
                continue;
            }
            self.has_samples = true;
            if pairs().all(|(port, tensor)| port.fits(tensor.shape())) {
                return Ok(Some(tensors));
            }
            match self.split(&tensors) {
                Ok(samples) => self.waiting = (samples, label),
                Err(fault) => return unusable(format!("{label} {fault}")),
            }
        }
    }

    fn take(&mut self) -> Result<Option<(String, Tensors)>> {
        if let Some(observer) = &self.observer {
            let (done, total) = (self.done, self.done.saturating_add(self.source.size_hint().0));
            if observer(&Progress { phase: "Calibrating".into(), depth: 0, done, total }).is_break()
            {
                return Err(Error::Cancelled);
            }
        }
        let Some((label, given)) = self.source.next().transpose()? else { return Ok(None) };
        self.done += 1;
        match self.arrange(&given) {
            Ok(tensors) => Ok(Some((label, tensors))),
            Err(fault) => unusable(format!("{label} {fault}")),
        }
    }

    fn arrange(&self, given: &Given) -> Result<Tensors, String> {
        let names: Vec<&str> = self.ports.iter().map(|port| &*port.name).collect();
        for (index, (name, _)) in given.iter().enumerate() {
            match name {
                None if names.len() != 1 => {
                    return Err(format!("does not say which of the inputs {names:?} it is for"));
                }
                Some(name) if !names.contains(&&**name) => {
                    return Err(format!("has {name:?}, and the inputs are {names:?}"));
                }
                Some(twice) if given[..index].iter().any(|(earlier, _)| earlier == name) => {
                    return Err(format!("has {twice:?} twice"));
                }
                _ => {}
            }
        }
        let find = |port: &Port| {
            let found =
                given.iter().find(|(name, _)| name.as_ref().is_none_or(|n| *n == port.name));
            port.adapt(&found.ok_or_else(|| format!("lacks the input {:?}", port.name))?.1)
        };
        self.ports.iter().map(find).collect()
    }

    /// An input whose first axis is not the batch, such as a table, goes whole with each sample.
    fn is_batched(&self, port: &Port) -> bool {
        port.rows() == Some(self.rows())
    }

    fn split(&self, tensors: &[Tensor]) -> Result<VecDeque<Tensors>, String> {
        let count = tensors.first().and_then(|first| first.shape().first().copied()).unwrap_or(1);
        if let Some((port, empty)) = self.ports.iter().zip(tensors).find(|(_, one)| one.is_empty())
        {
            return Err(port.misfit(empty.shape()));
        }
        let mut samples = vec![Vec::new(); count];
        for (port, tensor) in self.ports.iter().zip(tensors) {
            let (shape, batched) = (tensor.shape(), self.is_batched(port));
            let with_rows = |rows| [&[rows], shape.get(1..).unwrap_or_default()].concat();
            if batched && shape.first() == Some(&count) && port.fits(&with_rows(self.rows())) {
                let size = tensor.as_bytes().len() / count;
                for (row, sample) in samples.iter_mut().enumerate() {
                    let bytes = &tensor.as_bytes()[row * size..][..size];
                    let part = Tensor::from_bytes(port.data_type, with_rows(1), bytes);
                    sample.push(part.map_err(|error| error.to_string())?);
                }
            } else if port.fits(shape) && (!batched || self.rows() == 1) {
                samples.iter_mut().for_each(|sample| sample.push(tensor.clone()));
            } else {
                return Err(port.misfit(shape));
            }
        }
        Ok(samples.into())
    }

    fn stack(&mut self) -> Result<Tensors> {
        self.filled = 0;
        let stack = |(index, port): (usize, &Port)| {
            let first = &self.group[0][index];
            if !self.is_batched(port) || self.rows() == 1 {
                return Ok(first.clone());
            }
            let rows = self.group.iter().cycle().take(self.rows()).map(|sample| &sample[index]);
            if rows.clone().any(|row| row.shape() != first.shape()) {
                let label = &self.waiting.1;
                return unusable(format!("{label} shares a batch with samples of another shape"));
            }
            let shape = [&[self.rows()], &first.shape()[1..]].concat();
            let bytes = rows.map(Tensor::as_bytes).collect::<Vec<_>>().concat();
            Ok(Tensor::from_bytes(port.data_type, shape, &bytes)?)
        };
        self.ports.iter().enumerate().map(stack).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use nvinfer_model::{DataType, Dim, TensorInfo};

    use super::*;
    use crate::build::calibration::Batch;

    /// What a network whose batch is `rows` is fed, from batches of these sizes counting up from 0.
    fn regrouped(sizes: &'static [usize], rows: usize) -> Vec<Vec<f32>> {
        let data = Data::Batches(Arc::new(move || {
            let mut next = (0..).map(|number| number as f32);
            Box::new(sizes.iter().map(move |&size| {
                Batch::from(Tensor::new([size, 1], next.by_ref().take(size).collect()))
            }))
        }));
        let input = TensorInfo::new("x", DataType::F32, Some(vec![Dim::from(rows), 1.into()]));
        let mut feed = Feed::new(&data, vec![Port::declared(&input)], None).unwrap();
        std::iter::from_fn(|| feed.next().unwrap())
            .map(|batch| batch[0].to_f32().unwrap())
            .collect()
    }

    #[test]
    fn every_sample_is_fed_whatever_the_batch() {
        assert_eq!(regrouped(&[3], 1), [[0.0], [1.0], [2.0]]);
        assert_eq!(regrouped(&[1, 0, 3], 2), [[0.0, 1.0], [2.0, 3.0]]);
        assert_eq!(regrouped(&[4, 1], 3), [[0.0, 1.0, 2.0], [3.0, 4.0, 2.0]]);
        assert_eq!(regrouped(&[2], 5), [[0.0, 1.0, 0.0, 1.0, 0.0]]);
    }
}
