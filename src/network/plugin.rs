//! Layers that are plugins.

use super::call::{Argument, Handle, Tensors, call};
use super::{Layer, Network, Value};
use crate::error::Result;
use crate::plugin::build::Instance;
use crate::plugin::{Fields, Id};

impl<'n> Network<'n, '_> {
    /// Adds a [plugin](crate::plugin) from the registry, or one of NVIDIA's stock ones, and gives
    /// its outputs.
    ///
    /// The fields are checked against the names, types and lengths that the plugin declares. What
    /// they mean is for it to check: like TensorRT itself, a C++ plugin is trusted to, and some of
    /// NVIDIA's end the process over a value or an input that they do not like.
    ///
    /// ```no_run
    /// # use nvinfer::{DataType, network::Definition, plugin::Fields};
    /// let definition = Definition::new(|net| {
    ///     let x = net.input("x", DataType::F32, &[1, 3, 8, 8])?;
    ///     let fields = Fields::new().with("clipMin", 0_f32).with("clipMax", 6_f32);
    ///     net.output("y", net.plugin("Clip_TRT", &[x], &fields)?[0])
    /// });
    /// ```
    pub fn plugin(
        &self,
        id: impl Into<Id>,
        inputs: &[Value<'n>],
        fields: &Fields,
    ) -> Result<Vec<Value<'n>>> {
        let (id, tensors, count) = (id.into(), &Tensors::new(inputs), inputs.len());
        if inputs.is_empty() {
            return Err(id.error("its layer has no input"));
        }
        let mut trace = self.trace.as_ref().map(|trace| trace.borrow_mut());
        let key = trace.as_mut().map(|trace| &mut trace.key);
        let instance = Instance::new(self.raw.trt, &id, fields, key)?;
        drop(trace);
        let (v2, v3) = (instance.plugin.as_v2(), instance.plugin.as_v3());
        self.kept.borrow_mut().plugins.push(instance);
        let layer = match (v2, v3) {
            (Some(plugin), _) => call!(
                self,
                INetworkDefinition_addPluginV2(self.handle, tensors, count, Kept(plugin))
            )
            .map(Handle::base),
            (None, plugin) => {
                let (none, plugin) = (Kept(std::ptr::null()), Kept(plugin.unwrap_or_default()));
                call!(
                    self,
                    INetworkDefinition_addPluginV3(
                        self.handle,
                        tensors,
                        count,
                        none,
                        0_usize,
                        plugin
                    )
                )
                .map(Handle::base)
            }
        }?;
        self.results(layer).and_then(|[]| Layer(layer).outputs())
    }
}

/// A pointer that is null or lasts for the build, and whose meaning is in the cache's key already.
struct Kept<T>(T);

impl<'n, 'w, T> Argument<'n, 'w, T> for Kept<T> {
    fn pass(self, _: &Network<'n, 'w>) -> Result<T> {
        Ok(self.0)
    }
}
