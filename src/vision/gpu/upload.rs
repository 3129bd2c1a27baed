//! Bringing a frame to where kernels can read it, with as little copying as its place allows.

use std::ops::Range;
use std::sync::Arc;

use super::kernels::Picture;
use crate::error::Result;
use crate::gpu::copy::Rows;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Event, Staging, StreamRef};
use crate::image::frame::{Data, Geometry, bad_frame};
use crate::image::sampling::Sampling;
use crate::vision::{Frame, PixelFormat};

/// The part of a frame that is needed. Its copy has no gaps, and NV12's chroma follows the luma.
pub struct Region {
    frame: Geometry,
    /// Of each row, in bytes.
    columns: Range<usize>,
    rows: Range<usize>,
}

impl Region {
    pub fn new(frame: Geometry, [columns, rows]: [Range<usize>; 2]) -> Self {
        // Even edges keep NV12's chroma whole, and copies are faster from round addresses.
        let widen = |range: Range<usize>, unit: usize, most: usize| {
            range.start / unit * unit..range.end.next_multiple_of(unit).min(most)
        };
        let (columns, step) = (widen(columns, 32, frame.width), frame.format.step());
        Region {
            frame,
            columns: columns.start * step..columns.end * step,
            rows: widen(rows, 2, frame.height),
        }
    }

    /// For each plane: where it starts in the frame, where in the copy, and its rows.
    fn planes(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let Region { frame, columns, rows } = self;
        let start = |row: usize| row * frame.pitch + columns.start;
        let chroma =
            (start(frame.height + rows.start / 2), rows.len() * columns.len(), rows.len() / 2);
        let chroma = (frame.format == PixelFormat::Nv12).then_some(chroma);
        std::iter::once((start(rows.start), 0, rows.len())).chain(chroma)
    }

    fn bytes(&self) -> usize {
        self.planes().map(|(_, _, rows)| rows * self.columns.len()).sum()
    }

    /// What copies it from the frame's bytes to the start of `to`.
    fn copies<'a>(&self, mut to: &'a mut [u8], from: &'a [u8]) -> impl Iterator<Item = Rows<'a>> {
        let (bytes, pitch) = (self.columns.len(), self.frame.pitch);
        self.planes().map(move |(start, _, rows)| {
            let to = to.split_off_mut(..rows * bytes).expect("there is room for the region");
            Rows { to, from: &from[start..], bytes, pitch }
        })
    }

    /// The picture whose copy is at `address`.
    fn copied_to(&self, address: CUdeviceptr) -> Picture {
        let pitch = self.columns.len();
        let corner = |plane: usize, top: usize| {
            (address + plane as CUdeviceptr)
                .wrapping_sub((top * pitch + self.columns.start) as CUdeviceptr)
        };
        Picture {
            pixels: corner(0, self.rows.start),
            chroma: corner(self.rows.len() * pitch, self.rows.start / 2),
            pitch: pitch as i32,
            ..in_place(self.frame, address)
        }
    }
}

fn in_place(frame: Geometry, address: CUdeviceptr) -> Picture {
    Picture {
        pixels: address,
        chroma: address + (frame.height * frame.pitch) as CUdeviceptr,
        pitch: frame.pitch as i32,
        step: frame.format.step() as i32,
        offsets: frame.format.offsets().map(|offset| offset as i32),
        is_nv12: i32::from(frame.format == PixelFormat::Nv12),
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
                for (from, to, rows) in region.planes() {
                    let (to, from) = (address + to as CUdeviceptr, pixels[from..].as_ptr());
                    // SAFETY: the region is within the frame, and the caller leaves both alone.
                    unsafe {
                        stream.upload_rows(to, from, [region.columns.len(), rows], frame.pitch())?
                    };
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
        let frame = Geometry::new([2000, 1000], PixelFormat::Nv12, Some(2011)).unwrap();
        let bytes: Vec<u8> = (0..frame.span()).map(|index| (index % 251) as u8).collect();
        let region = Region::new(frame, [33..1999, 5..999]);
        let mut copy = vec![0; region.bytes()];
        crate::gpu::copy::copy_all(copy.len(), Vec::from_iter(region.copies(&mut copy, &bytes)));
        let read = |memory: &[u8], picture: Picture, x: u64, y: u64| {
            let at = |plane: u64, offset: u64| memory[plane.wrapping_add(offset) as usize];
            let pitch = picture.pitch as u64;
            [at(picture.pixels, y * pitch + x), at(picture.chroma, y / 2 * pitch + (x | 1))]
        };
        for (x, y) in (5..999).flat_map(|y| [(33, y), (1998, y)]) {
            assert_eq!(
                read(&copy, region.copied_to(0), x, y),
                read(&bytes, in_place(frame, 0), x, y)
            );
        }
    }
}
