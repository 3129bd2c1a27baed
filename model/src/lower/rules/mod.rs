//! The replacements, and the tests by which the table tells the uses of an operation apart.

pub(super) mod attention;
pub(super) mod einsum;
pub(super) mod fused;
pub(super) mod integer_products;
pub(super) mod layout;
pub(super) mod losses;
pub(super) mod narrow;
pub(super) mod normalization;
pub(super) mod pointwise;
pub(super) mod quantize;
pub(super) mod recurrent;
pub(super) mod resize;
pub(super) mod sampling;
pub(super) mod scatter;
pub(super) mod selection;
pub(super) mod sequences;
pub(super) mod tract;
pub(super) mod types;
pub(super) mod windows;
