//! Bringing a frame to where kernels can read it, with as little copying as its place allows.

use std::ops::Range;
use std::sync::Arc;

use super::kernels::Picture;
use crate::error::Result;
use crate::gpu::copy::Rows;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Event, Staging, StreamRef};
use crate::image::format::{Matrix, Plane};
use crate::image::frame::{Data, Geometry, bad_frame};
use crate::image::sampling::Sampling;
use crate::vision::Frame;

/// The part of a frame that is needed. In its copy the planes follow one another, with no gaps.
pub struct Region {
    frame: Geometry,
    columns: Range<usize>,
    rows: Range<usize>,
    /// Only every so many rows are read, from the first on.
    step: usize,
}

/// A region's rows in one plane.
struct Block {
    /// Where they start in the frame, and in the copy.
    from: usize,
    to: usize,
    /// Their pitch in the frame.
    pitch: usize,
    bytes: usize,
    rows: usize,
    /// Where the plane would be in the copy. Rows that were skipped overlap the others.
    copy: Plane,
}

impl Region {
    pub fn new(
        frame: Geometry,
        columns: Range<usize>,
        (rows, step): (Range<usize>, usize),
    ) -> Self {
        // Copies are faster from round addresses, and even ones keep the chroma whole.
        let columns = columns.start / 32 * 32..columns.end.next_multiple_of(32).min(frame.width);
        Region { frame, columns, rows, step }
    }

    pub fn whole(frame: Geometry) -> Self {
        Region::new(frame, 0..frame.width, (0..frame.height, 1))
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        self.frame.planes.iter().zip(self.frame.format.planes()).scan(
            0_usize,
            |next, (plane, shape)| {
                let [left, bytes] =
                    [self.columns.start, self.columns.len()].map(|it| shape.row_bytes(it));
                let step =
                    if shape.shared_by == 1 && bytes % self.step == 0 { self.step } else { 1 };
                let top = self.rows.start / shape.shared_by;
                let rows = (shape.rows(self.rows.end) - top).div_ceil(step);
                let (from, to) = (plane.offset + top * plane.pitch + left, *next);
                *next += rows * bytes;
                let copy = Plane {
                    offset: to.wrapping_sub(top * (bytes / step) + left),
                    pitch: bytes / step,
                };
                Some(Block { from, to, pitch: plane.pitch * step, bytes, rows, copy })
            },
        )
    }

    fn bytes(&self) -> usize {
        self.blocks().map(|block| block.rows * block.bytes).sum()
    }

    /// What copies it from the frame's bytes to the start of `to`.
    fn copies<'a>(&self, mut to: &'a mut [u8], from: &'a [u8]) -> impl Iterator<Item = Rows<'a>> {
        self.blocks().map(move |Block { from: start, pitch, bytes, rows, .. }| {
            let to = to.split_off_mut(..rows * bytes).expect("there is room for the region");
            Rows { to, from: &from[start..], bytes, pitch }
        })
    }

    /// The picture whose copy is at `address`.
    fn copied_to(&self, address: CUdeviceptr) -> Picture {
        let mut frame = self.frame;
        for (plane, block) in frame.planes.iter_mut().zip(self.blocks()) {
            *plane = block.copy;
        }
        in_place(frame, address)
    }
}

fn in_place(Geometry { format, planes, colours, .. }: Geometry, address: CUdeviceptr) -> Picture {
    let channels = format.channels();
    Picture {
        channels: channels.map(|it| {
            address.wrapping_add(planes[it.plane].offset.wrapping_add(it.offset) as CUdeviceptr)
        }),
        pitches: channels.map(|it| planes[it.plane].pitch as i32),
        step: channels[0].step as i32,
        chroma_step: if format.is_yuv() { channels[1].step as i32 } else { 0 },
        chroma_shift: format.chroma_shift() as i32,
        matrix: Matrix::of(colours),
    }
}

/// How frames reach the GPU.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    /// Whether kernels read host memory in place.
    pub mapped: bool,
    /// Kernels wait for this stream before they read.
    pub stream: StreamRef,
    pub event: &'a Event,
}

/// The memory for one frame of a batch.
#[derive(Default)]
pub struct Lane {
    pixels: Staging,
    tables: Staging,
    /// What `tables` holds.
    sampling: Option<Arc<Sampling>>,
}

impl Lane {
    /// Uploads the tables unless they are there, and gives those of the columns and the rows.
    ///
    /// # Safety
    /// The GPU is not using the lane, which is then left alone until the stream is done.
    pub unsafe fn place_tables(
        &mut self,
        sampling: &Arc<Sampling>,
        stream: StreamRef,
    ) -> Result<[CUdeviceptr; 2]> {
        let [columns, rows] = [&sampling.columns, &sampling.rows]
            .map(|axis| bytemuck::cast_slice::<_, u8>(&axis.table));
        let bytes = columns.len() + rows.len();
        self.sampling.take_if(|known| !Arc::ptr_eq(known, sampling));
        let address = self.tables.device(stream.device, bytes)?;
        if self.sampling.is_none() {
            let host = self.tables.host(stream.device, bytes)?;
            host.bytes_mut()[..columns.len()].copy_from_slice(columns);
            host.bytes_mut()[columns.len()..bytes].copy_from_slice(rows);
            // SAFETY: both hold `bytes`, and the caller leaves them alone.
            unsafe { stream.upload(address, host.as_ptr(), bytes)? };
            self.sampling = Some(sampling.clone());
        }
        Ok([address, address + columns.len() as CUdeviceptr])
    }

    /// Adds to `copies` what brings the region to pinned memory, unless `device` can reach it already.
    ///
    /// # Safety
    /// The GPU is not using the lane.
    pub unsafe fn stage<'a>(
        &'a mut self,
        frame: Frame<'a>,
        region: &Region,
        device: Device,
        copies: &mut Vec<Rows<'a>>,
    ) -> Result<()> {
        let from = match frame.data {
            Data::Host(bytes) => bytes,
            Data::Pinned(bytes, context) if context != device.context().addr() => bytes,
            Data::Pinned(..) | Data::Device(_) => return Ok(()),
        };
        copies.extend(region.copies(self.pixels.host(device, region.bytes())?.bytes_mut(), from));
        Ok(())
    }

    /// Makes the region, which has been staged, readable once the route's stream is done.
    ///
    /// # Safety
    /// The region is the frame's, and the GPU is not using the lane. The lane and the frame are left
    /// alone until the GPU has read them.
    pub unsafe fn place_pixels(
        &mut self,
        frame: Frame,
        region: &Region,
        Route { mapped, stream, event }: Route,
    ) -> Result<Picture> {
        let (device, bytes) = (stream.device, region.bytes());
        match frame.data {
            Data::Device(there) if there.context != device.context() => {
                bad_frame(format!("it is not in the primary context of {device:?}"))
            }
            Data::Device(there) => {
                if let Some(handle) = there.stream {
                    stream.follow(StreamRef { device, handle }, event)?;
                }
                Ok(in_place(frame.geometry, there.address))
            }
            Data::Pinned(pixels, context) if context == device.context().addr() && mapped => {
                Ok(in_place(frame.geometry, device.mapped_address(pixels.as_ptr())?))
            }
            Data::Pinned(pixels, context) if context == device.context().addr() => {
                let address = self.pixels.device(device, bytes)?;
                for Block { from, to, pitch, bytes, rows, .. } in region.blocks() {
                    let (to, from) = (address + to as CUdeviceptr, pixels[from..].as_ptr());
                    // SAFETY: the region is within the frame, and the caller leaves both alone.
                    unsafe { stream.upload_rows(to, from, [bytes, rows], pitch)? };
                }
                Ok(region.copied_to(address))
            }
            _ if mapped => {
                let host = self.pixels.host(device, bytes)?.as_ptr();
                Ok(region.copied_to(device.mapped_address(host)?))
            }
            _ => {
                let host = self.pixels.host(device, bytes)?.as_ptr();
                let address = self.pixels.device(device, bytes)?;
                // SAFETY: both hold `bytes`, and the caller leaves them alone.
                unsafe { stream.upload(address, host, bytes)? };
                Ok(region.copied_to(address))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copied_region_has_each_pixel_where_the_kernel_looks() {
        use crate::vision::PixelFormat::{I420, Nv12, Yuyv};
        for (format, pitch, step) in
            [(Nv12, 2011, 1), (Nv12, 2011, 3), (I420, 2022, 5), (Yuyv, 4011, 3)]
        {
            let frame = Geometry::new([2000, 1000], format, Some(pitch)).unwrap();
            let bytes: Vec<u8> = (0..frame.span()).map(|index| (index % 251) as u8).collect();
            let region = Region::new(frame, 33..1999, (5..999, step));
            let mut copy = vec![0; region.bytes()];
            crate::gpu::copy::copy_all(
                copy.len(),
                Vec::from_iter(region.copies(&mut copy, &bytes)),
            );
            let read = |memory: &[u8], it: Picture, x: i32, y: i32| {
                let chroma = (y >> it.chroma_shift, x / 2 * it.chroma_step);
                [(0, (y, x * it.step)), (1, chroma), (2, chroma)].map(|(at, (row, column))| {
                    memory[it.channels[at].wrapping_add((row * it.pitches[at] + column) as u64)
                        as usize]
                })
            };
            for (x, y) in (5..999).step_by(step).flat_map(|y| [(33, y), (1998, y)]) {
                assert_eq!(
                    read(&copy, region.copied_to(0), x, y),
                    read(&bytes, in_place(frame, 0), x, y)
                );
            }
        }
    }
}
