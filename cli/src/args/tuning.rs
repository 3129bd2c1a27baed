//! The flags that only TensorRT's builder takes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use nvinfer::{Builder, ByteSize, TensorInfo};

use super::deploy::DeployFlags;
use super::profiles::ProfileFlags;
use super::values::{self, NamedShape};
use crate::failure::usage;

/// The flags that only TensorRT's builder takes.
#[derive(Args)]
#[command(next_help_heading = "Builder")]
pub struct TuningFlags {
    /// An input's smallest shape (repeatable)
    #[arg(long, value_name = "NAME:SHAPE", alias = "min-shapes")]
    min_shape: Vec<NamedShape>,
    /// The shape to tune for; alone, the only shape [default: the largest]
    #[arg(long, value_name = "NAME:SHAPE", alias = "opt-shapes")]
    opt_shape: Vec<NamedShape>,
    /// An input's largest shape (repeatable)
    #[arg(long, value_name = "NAME:SHAPE", alias = "max-shapes")]
    max_shape: Vec<NamedShape>,
    #[command(flatten)]
    profiles: ProfileFlags,
    /// The most scratch memory that a layer may use: 256MiB, 1G [default: all]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    workspace: Option<ByteSize>,
    /// Keep the full mantissa in 32-bit products
    #[arg(long)]
    no_tf32: bool,
    /// From 0, the quickest build, to 5, the widest search [default: 3]
    #[arg(long, value_name = "LEVEL", alias = "optimisation-level")]
    optimization_level: Option<u8>,
    /// How many runs to average when timing a kernel
    #[arg(long, value_name = "N")]
    timing_iterations: Option<u32>,
    /// Wait after each layer, so that a fault shows where it happens
    #[arg(long)]
    debug_sync: bool,
    /// Keep built engines in this folder, and reuse them
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that those engines may take up; the least recently used go first [default: 8GiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, requires = "cache_dir")]
    cache_limit: Option<ByteSize>,
    /// Read and update kernel timings in this file
    #[arg(long, value_name = "FILE")]
    pub timing_cache: Option<PathBuf>,
    /// Who reads Caffe and UFF; NVIDIA's parsers exist before TensorRT 10
    #[arg(long, default_value = "nvinfer", ignore_case = true)]
    pub parser: Parser,
    #[command(flatten)]
    deploy: DeployFlags,
}

/// Who reads a Caffe or UFF file.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Parser {
    Nvinfer,
    Nvidia,
}

impl TuningFlags {
    /// Sets these options on `builder`.
    pub fn apply(&self, mut builder: Builder) -> Result<Builder> {
        builder = builder.tf32(!self.no_tf32).debug_sync(self.debug_sync);
        builder = self.workspace.into_iter().fold(builder, Builder::workspace);
        builder = self.optimization_level.into_iter().fold(builder, Builder::optimization_level);
        builder = self.timing_iterations.into_iter().fold(builder, Builder::timing_iterations);
        builder = self.cache_dir.iter().fold(builder, Builder::cache_dir);
        builder = self.cache_limit.into_iter().fold(builder, Builder::cache_limit);
        builder = self.timing_cache.iter().fold(builder, Builder::timing_cache);
        builder = self.profiles.apply(builder)?;
        for (name, range) in self.ranges()? {
            builder = match range {
                [None, Some(only), None] => builder.shapes(name, only, only, only),
                [Some(min), opt, Some(max)] => builder.shapes(name, min, opt.unwrap_or(max), max),
                _ => return usage(format!("{name:?} needs both --min-shape and --max-shape")),
            };
        }
        Ok(self.deploy.apply(builder))
    }

    /// Whether the flags give shapes for `input`.
    pub fn has_shapes(&self, input: &TensorInfo) -> bool {
        self.opt_shape.iter().chain(&self.max_shape).any(|given| given.name == input.name())
            || self.profiles.cover(input)
    }

    fn ranges(&self) -> Result<BTreeMap<&str, Range<'_>>> {
        let flags = [("min", &self.min_shape), ("opt", &self.opt_shape), ("max", &self.max_shape)];
        let mut ranges = BTreeMap::<_, Range>::new();
        for (index, (flag, shapes)) in flags.into_iter().enumerate() {
            for NamedShape { name, shape } in shapes {
                if ranges.entry(name.as_str()).or_default()[index].replace(shape).is_some() {
                    return usage(format!("--{flag}-shape names {name:?} twice"));
                }
            }
        }
        Ok(ranges)
    }
}

/// The smallest, the usual and the largest shape, as far as they are given.
type Range<'a> = [Option<&'a [usize]>; 3];
