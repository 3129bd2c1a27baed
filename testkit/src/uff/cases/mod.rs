//! One small graph for each UFF operation and each of its variants.

mod layers;
mod networks;
mod pointwise;
mod shapes;

use super::{Case, Net, Value};

/// Height, width and channels all differ, so that no mix-up of axes goes unseen.
const IMAGE: [usize; 3] = [6, 7, 3];

/// Every case, on a batch of one.
pub fn cases() -> Vec<Case> {
    cases_with_batch(1)
}

/// Every case, on `batch` samples. The files are the same for any batch.
pub fn cases_with_batch(batch: usize) -> Vec<Case> {
    let mut list = List { batch, cases: Vec::new() };
    layers::add(&mut list);
    pointwise::add(&mut list);
    shapes::add(&mut list);
    networks::add(&mut list);
    list.cases
}

struct List {
    batch: usize,
    cases: Vec<Case>,
}

impl List {
    fn case(&mut self, name: &str, build: impl FnOnce(&mut Net) -> Value) {
        assert!(self.cases.iter().all(|case| case.name != name), "two cases are named {name}");
        let mut net = Net::new(self.batch);
        let output = build(&mut net);
        self.cases.push(net.finish(name, output));
    }

    /// A case with one input, of the shape [`IMAGE`].
    fn on_image(&mut self, name: &str, build: impl FnOnce(&mut Net, &Value) -> Value) {
        self.case(name, |net| {
            let x = net.input(&IMAGE);
            build(net, &x)
        });
    }

    /// The same in an NCHW graph.
    fn on_nchw(&mut self, name: &str, build: impl FnOnce(&mut Net, &Value) -> Value) {
        self.case(name, |net| {
            net.use_channels_first();
            let x = net.input(&[IMAGE[2], IMAGE[0], IMAGE[1]]);
            build(net, &x)
        });
    }
}
