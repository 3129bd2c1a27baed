//! The layers of large transformers.

use nvinfer_sys::Method;

use super::call::{Argument, Enumerator, call};
use super::{Network, Reduction, Value};
use crate::error::{Result, invalid};

/// Which keys a query attends to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Mask<'n> {
    /// All of them.
    None,
    /// Those up to its own position, with the first query at the first key.
    Causal,
    /// The same, with the last query at the last key.
    CausalFromEnd,
    /// `[batch, heads, queries, keys]`: those where a `bool` is true, or a number to add to the score.
    Given(Value<'n>),
}

/// Experts that each compute `down(silu(gate(x)) · up(x))`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Experts<'n> {
    weights: [Value<'n>; 3],
    biases: Option<[Value<'n>; 3]>,
}

impl<'n> Experts<'n> {
    /// `gate` and `up` are `[experts, hidden, inner]`, and `down` is `[experts, inner, hidden]`.
    pub fn new(gate: Value<'n>, up: Value<'n>, down: Value<'n>) -> Self {
        Experts { weights: [gate, up, down], biases: None }
    }

    /// `gate` and `up` are `[experts, inner]`, and `down` is `[experts, hidden]`.
    pub fn biases(self, gate: Value<'n>, up: Value<'n>, down: Value<'n>) -> Self {
        Experts { biases: Some([gate, up, down]), ..self }
    }
}

/// An exchange between GPUs, named as in NCCL. A number is the rank of the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Each gets the reduction.
    AllReduce(Reduction),
    /// Each gets everyone's tensor.
    AllGather,
    /// Each gets a part of everyone's tensor.
    AllToAll,
    /// Each gets a part of the reduction.
    ReduceScatter(Reduction),
    /// Each gets the root's tensor.
    Broadcast(u32),
    /// The root gets the reduction.
    Reduce(Reduction, u32),
    /// The root gets everyone's tensor.
    Gather(u32),
    /// Each gets a part of the root's tensor.
    Scatter(u32),
}

impl<'n> Network<'n, '_> {
    /// `softmax(query · keyᵀ) · value`, each of them `[batch, heads, positions, size]`. It does not
    /// scale the scores. Where there is no fused kernel for it, TensorRT uses several.
    pub fn attention(
        &self,
        query: Value<'n>,
        key: Value<'n>,
        value: Value<'n>,
        mask: Mask<'n>,
    ) -> Result<Value<'n>> {
        let softmax = Enumerator("AttentionNormalizationOp::kSOFTMAX");
        let attention = if self.has(Method::INetworkDefinition_addAttentionV2)
            || matches!(mask, Mask::CausalFromEnd)
        {
            let causal = Enumerator(match mask {
                Mask::Causal => "CausalMaskKind::kUPPER_LEFT",
                Mask::CausalFromEnd => "CausalMaskKind::kLOWER_RIGHT",
                Mask::None | Mask::Given(_) => "CausalMaskKind::kNONE",
            });
            call!(
                self,
                INetworkDefinition_addAttentionV2(self.handle, query, key, value, softmax, causal)
            )?
        } else {
            let causal = matches!(mask, Mask::Causal);
            call!(
                self,
                INetworkDefinition_addAttention(self.handle, query, key, value, softmax, causal)
            )?
        };
        if let Mask::Given(mask) = mask {
            call!(self, IAttention_setMask(attention, mask))?;
        }
        call!(self, IAttention_setDecomposable(attention, true))?;
        let output = Value(call!(self, IAttention_getOutput(attention, 0_usize))?);
        output.shape().map(|_| output)
    }

    /// Rotates pairs of elements of `x`, which is `[batch, heads, positions, size]`: neighbours if
    /// `interleaved`, and else one of each half.
    ///
    /// `cos` and `sin` are `[batch, positions, pairs]`, or `[rows, pairs]` with `positions` to pick
    /// from them. Elements beyond those pairs stay as they are.
    pub fn rotary_embedding(
        &self,
        x: Value<'n>,
        cos: Value<'n>,
        sin: Value<'n>,
        positions: Option<Value<'n>>,
        interleaved: bool,
    ) -> Result<Value<'n>> {
        // To TensorRT, 0 means all of them.
        let rotated = cos.shape()?.last().map_or(0, |&pairs| 2 * pairs.max(0) as usize);
        let layer = call!(
            self,
            INetworkDefinition_addRotaryEmbedding(self.handle, x, cos, sin, interleaved, rotated)
        )?;
        self.attach(layer, 3, positions)?;
        self.result(layer)
    }

    /// Writes `update` into `cache`, from position `starts[i]` for each `i` of the batch. Both are
    /// `[batch, heads, positions, size]`.
    ///
    /// `cache` must be an input, and the result an output. A device buffer that
    /// [`Bindings`](crate::Bindings) own is then updated in place; one that a run borrows is copied.
    pub fn kv_cache_update(
        &self,
        cache: Value<'n>,
        update: Value<'n>,
        starts: Value<'n>,
    ) -> Result<Value<'n>> {
        let mode = Enumerator("KVCacheMode::kLINEAR");
        self.result(call!(
            self,
            INetworkDefinition_addKVCacheUpdate(self.handle, cache, update, starts, mode)
        )?)
    }

    /// For each token of `x`, which is `[batch, tokens, hidden]`, the sum of its `chosen` experts'
    /// results times their `scores`. Both of those are `[batch, tokens, k]`.
    pub fn mixture_of_experts(
        &self,
        x: Value<'n>,
        chosen: Value<'n>,
        scores: Value<'n>,
        experts: Experts<'n>,
    ) -> Result<Value<'n>> {
        let layer = call!(self, INetworkDefinition_addMoE(self.handle, x, chosen, scores))?;
        let ([gate, up, down], silu) = (experts.weights, Enumerator("MoEActType::kSILU"));
        call!(self, IMoELayer_setGatedWeights(layer, gate, up, down, silu))?;
        if let Some([gate, up, down]) = experts.biases {
            call!(self, IMoELayer_setGatedBiases(layer, gate, up, down))?;
        }
        self.result(layer)
    }

    /// Exchanges `x` between the GPUs with these `ranks`.
    ///
    /// The engine needs an NCCL communicator, which a [`Context`](crate::Context) does not give it:
    /// the plan is for another runtime.
    pub fn collective(
        &self,
        x: Value<'n>,
        collective: Collective,
        ranks: &[u32],
    ) -> Result<Value<'n>> {
        if ranks.is_empty() {
            return invalid("collective", "there are no ranks");
        }
        let (name, reduction, root) = match collective {
            Collective::AllReduce(reduction) => ("kALL_REDUCE", Some(reduction), None),
            Collective::AllGather => ("kALL_GATHER", None, None),
            Collective::AllToAll => ("kALL_TO_ALL", None, None),
            Collective::ReduceScatter(reduction) => ("kREDUCE_SCATTER", Some(reduction), None),
            Collective::Broadcast(root) => ("kBROADCAST", None, Some(root)),
            Collective::Reduce(reduction, root) => ("kREDUCE", Some(reduction), Some(root)),
            Collective::Gather(root) => ("kGATHER", None, Some(root)),
            Collective::Scatter(root) => ("kSCATTER", None, Some(root)),
        };
        let (name, root) = (format!("CollectiveOperation::{name}"), root.map_or(-1, i64::from));
        let (mut ranks, count) =
            (Vec::from_iter(ranks.iter().map(|&rank| i64::from(rank))), ranks.len());
        let (name, ranks) = (Enumerator(&name), ranks.as_mut_slice());
        let layer = call!(
            self,
            INetworkDefinition_addDistCollective(
                self.handle,
                x,
                name,
                reduction,
                root,
                ranks,
                count
            )
        )?;
        call!(self, ILayer_setNbRanks(layer.base(), count))?;
        self.result(layer)
    }
}

impl<'n, 'w> Argument<'n, 'w, i32> for Option<Reduction> {
    fn pass(self, net: &Network<'n, 'w>) -> Result<i32> {
        self.map_or_else(|| Enumerator("ReduceOperation::kNONE").pass(net), |some| some.pass(net))
    }
}
